"""What a lowering is told of the place where it runs."""

from typing import Any, NamedTuple


class Site(NamedTuple):
    """Where an operation runs, and on how many batch members at once.

    Attributes:
        client: XLA's client for the devices; None on NumPy arrays, and in an exported program.
    """

    on_cpu: bool = True
    members: int = 1
    client: Any = None
