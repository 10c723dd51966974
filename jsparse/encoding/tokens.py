"""A stream of MLIR tokens, with errors that point into the text."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from jsparse.encoding.messages import quoted

T = TypeVar("T")

# Enough for hundreds of levels. It bounds the time and memory that any text can take.
MAX_TOKENS = 20_000

_TOKEN = re.compile(
    r"""(?:[ \t\r\n]++|//[^\r\n]*+)*+
    (?: (?P<name>[A-Za-z_][\w$.]*+)
      | (?P<attribute>\#[A-Za-z_][\w$.]*+<?)
      | (?P<float>\d++\.\d*+(?:[eE][-+]?\d++)?)
      | (?P<integer>0x[0-9A-Fa-f]++|\d++)
      | (?P<string>"[^"\n]*+")
      | (?P<mark>->|.)
      | (?P<end>\Z))""",
    re.ASCII | re.VERBOSE,
)


class Token(NamedTuple):
    """A piece of the text. `kind` is the name of its group in the token pattern."""

    kind: str
    text: str
    offset: int


class Tokens:
    """Reads `text` from left to right. `next` is the first token not yet taken."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._matches = enumerate(_TOKEN.finditer(text))
        self.next = self._scan()

    def _scan(self) -> Token:
        count, match = next(self._matches)
        kind = str(match.lastgroup)
        token = Token(kind, match[kind], match.start(kind))
        if count > MAX_TOKENS:
            raise self.error(f"The text is too long: over {MAX_TOKENS:,} tokens.", token)
        return token

    def take(self, kind: str, what: str) -> Token:
        """The next token, which must be of `kind`; `what` describes it in the error."""
        token = self.next
        if token.kind != kind:
            raise self.unexpected(what)
        if kind != "end":
            self.next = self._scan()
        return token

    def accept(self, text: str) -> bool:
        """Takes the next token if it is `text`."""
        found = self.next.text == text
        if found:
            self.next = self._scan()
        return found

    def expect(self, *texts: str) -> None:
        """Takes the tokens `texts`, in order."""
        for text in texts:
            if not self.accept(text):
                raise self.unexpected(repr(text))

    def integer(self, what: str) -> int:
        """A decimal or hexadecimal integer, perhaps negative."""
        sign = -1 if self.accept("-") else 1
        return sign * self.integer_value(self.take("integer", what))

    def integer_value(self, token: Token) -> int:
        """The value of an integer token."""
        if len(token.text) > 4000:
            raise self.error("The number is too large.", token)
        return int(token.text, 16 if token.text.startswith("0x") else 10)

    def items(self, brackets: str, read: Callable[[], T], *, optional: bool = False) -> list[T]:
        """What `read` gives for each item of a bracketed list, which may be empty."""
        opening, closing = brackets[0], brackets[1]
        if optional and self.next.text != opening:
            return []
        self.expect(opening)
        items: list[T] = []
        while not self.accept(closing):
            if items and not self.accept(","):
                raise self.unexpected(f"',' or {closing!r}")
            items.append(read())
        return items

    @contextmanager
    def attribute(self, dialect: str, name: str) -> Iterator[None]:
        """Takes what surrounds an attribute's body: `#dialect.name<>` or `#dialect<name<>>`."""
        wrapped = self.accept(f"#{dialect}<")
        self.expect(*([name, "<"] if wrapped else [f"#{dialect}.{name}<"]))
        yield
        self.expect(*">" * (1 + wrapped))

    @contextmanager
    def blame(self, token: Token) -> Iterator[None]:
        """Makes a `ValueError` of the block point at `token`."""
        try:
            yield
        except ValueError as error:
            raise self.error(str(error), token) from None

    def unexpected(self, what: str) -> ValueError:
        """The error for a next token that is not `what`."""
        found = "the end of the text" if self.next.kind == "end" else quoted(self.next.text)
        return self.error(f"Expected {what}, but found {found}.", self.next)

    def error(self, message: str, token: Token) -> ValueError:
        """An error with the line and column of `token`, and a caret under it."""
        text, offset = self._text, token.offset
        line, start = text.count("\n", 0, offset) + 1, text.rfind("\n", 0, offset) + 1
        before = text[start:offset] if offset - start <= 80 else "..." + text[offset - 77 : offset]
        after = text[offset : offset + 40].partition("\n")[0]
        excerpt = "".join(char if char.isprintable() else " " for char in before + after)
        return ValueError(
            f"Invalid encoding at line {line}, column {offset - start + 1}: {message}\n"
            f"  {excerpt}\n  {' ' * len(before)}^"
        )
