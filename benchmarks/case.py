"""What a benchmark is made of: a row has cases, and a case has contestants."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .data import Inputs

OURS = "ours"


class Skip(Exception):
    """The contestant cannot take this case, for the reason given."""


@dataclass
class Call:
    """A contestant with its operands converted, ready to be timed."""

    run: Callable[[], Any]  # Allocates a result, and starts to compute it.
    read: Callable[[Any], Any] = lambda result: result  # To the reference's structure; not timed.
    operations: int = 1  # How many operations one run holds.
    wait: Callable[[Any], Any] = lambda result: None  # Returns when the result is complete.

    def finish(self, runs: int = 1) -> None:
        """Starts so many runs, one after another, and waits for the last."""
        for _ in range(runs):
            result = self.run()
        self.wait(result)


@dataclass
class Case:
    """One input. It is valid until its row yields the next, so closures may use loop variables.

    A contestant is named `library` or `library/variant`. Every variant of a peer competes for
    fastest peer; a variant of ours is only shown beside `ours`.
    """

    label: str
    reference: Callable[[], Any]  # A NumPy array, or a tuple of them.
    contestants: dict[str, Callable[[], Call]]


@dataclass
class Row:
    """One line of the summary. Targets are the fastest peer's time over ours."""

    name: str
    cases: Callable[[Inputs], Iterator[Case]]
    peers: tuple[str, ...]
    target: float
    gpu_target: float | None = None


def library(contestant: str) -> str:
    return contestant.partition("/")[0]
