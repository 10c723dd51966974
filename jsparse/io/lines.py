"""A text file as numbered lines, read in blocks and without its comments."""

import io
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, NamedTuple

from jsparse.io.limits import MAX_LINE

_BLOCK = 2**18
_SPACE = re.compile(r"\s*")
_COUNT = re.compile(r"\+?[0-9]{1,30}(\.[0-9]{0,30})?(e[-+]?0?[0-9]{1,2})?")


def as_count(field: str) -> int | None:
    """The integer, 0 or more, that a field such as `200000` or `2e+05` gives; else None."""
    field = field.lower().replace("d", "e")
    if not _COUNT.fullmatch(field):
        return None
    value = Decimal(field)
    return int(value) if value == int(value) else None


class Line(NamedTuple):
    """A line that is not blank. Lines count from 1."""

    number: int
    text: str

    def error(self, cause: str) -> ValueError:
        """The error for a fault in this line."""
        text = self.text.strip()
        return ValueError(f"line {self.number} ({text[:60] + '...' * (len(text) > 60)!r}): {cause}")

    def is_counts(self) -> bool:
        """Whether all fields are spelled as integers, 0 or more."""
        return all(re.fullmatch(r"\+?[0-9]{1,30}", field) for field in self.text.split())

    def counts(self, what: str, length: int | None = None) -> tuple[int, ...]:
        """The fields of a header line, which gives `what`."""
        fields = self.text.split()
        counts = tuple(count for count in map(as_count, fields) if count is not None)
        if len(counts) != len(fields) or length not in (None, len(fields)):
            raise self.error(f"expected {what} here, as integers from 0 to 2**63 - 1.")
        return counts


class Block(NamedTuple):
    """Whole lines, of which the first has this number."""

    number: int
    text: str

    def lines(self) -> list[Line]:
        """The lines that are not blank."""
        numbered = enumerate(self.text.split("\n"), self.number)
        return [Line(number, text) for number, text in numbered if text.strip()]


class Lines:
    """The lines of a seekable binary file, with any line ends.

    Attributes:
        start: The first block of the text, comments included.
        size: The file's length in bytes.
    """

    def __init__(self, file: IO[bytes], markers: str) -> None:
        """`markers` are the characters that begin a comment line."""
        self.file, self.size, self._markers = file, file.seek(0, io.SEEK_END), markers
        file.seek(0)
        self._text = io.TextIOWrapper(file, "utf-8-sig", errors="replace")
        self._comment = re.compile(rf"^[^\S\n]*+[{markers}].*", re.MULTILINE)
        self._number = 1
        self.start = self._read()
        self._pending = self._without_comments(self.start)

    def _read(self) -> str:
        text = self._text.read(_BLOCK)
        rest = self._text.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            number = self._number + text.count("\n")
            raise ValueError(f"line {number} is longer than {MAX_LINE:,} characters.")
        return text + rest

    def _without_comments(self, text: str) -> str:
        return self._comment.sub("", text) if any(c in text for c in self._markers) else text

    def _skip(self, length: int) -> None:
        self._number += self._pending.count("\n", 0, length)
        self._pending = self._pending[length:]

    def peek(self) -> Line | None:
        """The next line, which stays the next."""
        while True:
            self._skip(_SPACE.match(self._pending).end())  # type: ignore[union-attr]
            if self._pending:
                return Line(self._number, self._pending.partition("\n")[0])
            if not (text := self._read()):
                return None
            self._pending = self._without_comments(text)

    def take(self) -> Line | None:
        """The next line."""
        line = self.peek()
        self._skip(len(line.text) if line else 0)
        return line

    def blocks(self) -> Iterator[Block]:
        """All further lines."""
        while self.peek():
            yield Block(self._number, self._pending)
            self._skip(len(self._pending))
