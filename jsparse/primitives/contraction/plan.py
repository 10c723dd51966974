"""Where a back end keeps what it prepares once for a pattern that never changes."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jsparse.primitives.positions import bounds

T = TypeVar("T")


class Plan:
    """Concrete segments with one key, and what back ends have made of them.

    Every key that lies in a segment is in range. Plans compare by identity.
    """

    def __init__(self, positions: np.ndarray, key: np.ndarray, loose: bool, columns: int) -> None:
        self.positions, self.key, self.loose, self.columns = positions, key, loose, columns
        self._made: dict[Callable[..., Any], Any] = {}

    def made_by(self, make: Callable[["Plan"], T]) -> T:
        """`make(self)`, computed when it is first needed."""
        if make not in self._made:
            self._made[make] = make(self)
        return self._made[make]

    @functools.cached_property
    def longest(self) -> int:
        """The most slots in one segment."""
        begin, end = bounds(self.positions, self.loose)
        return int((end - begin).max(initial=0))
