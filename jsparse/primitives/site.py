"""What a lowering is told of the place where it runs."""

from typing import NamedTuple


class Site(NamedTuple):
    """Where an operation runs, and on how many batch members at once."""

    on_cpu: bool = True
    members: int = 1
