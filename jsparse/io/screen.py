"""Whether lines are plain `row column value`, decided faster than they can be parsed.

SciPy's parser takes the longest number that it can and drops the rest of the line, so it reads
`1,5`, `1.5D+02` and `1 5` as 1, 1.5 and 1. It is given only the lines that pass here.

All lines are matched at once. A class of characters is a bit for each byte, and each line has one
cursor bit. Adding cursors to a class carries each cursor to the end of its run in that class. A
cursor that meets a wrong character is dropped, so the lines match if one reaches every line end.
"""

import numpy as np

Bits = np.ndarray  # Of uint64, the first byte of the text in the lowest bit.


def is_plain(text: bytes, n_values: int, *, integers: bool) -> bool:
    """Whether every line, the last included, is two indices, `n_values` numbers and a line end.

    What passes and is no number, such as a lone `-`, SciPy refuses itself.
    """
    if not text.endswith(b"\n"):
        return False
    codes = np.frombuffer(text, np.uint8)
    marks = np.empty(len(codes) // 64 * 64 + 64, bool)
    used, marks[len(codes) :] = marks[: len(codes)], False

    def bits(compare: np.ufunc, x: np.ndarray, code: int) -> Bits:
        compare(x, code, out=used)
        return np.packbits(marks, bitorder="little").view("<u8")

    def any_of(characters: bytes) -> Bits:
        found = [bits(np.equal, codes, code) for code in characters if code in text]
        return sum(found[1:], found[0]) if found else np.zeros(len(marks) // 64, "<u8")

    digit = bits(np.less, np.subtract(codes, ord("0"), out=used.view(np.uint8)), 10)
    end, blank, minus = any_of(b"\n"), any_of(b" \t"), any_of(b"-")
    point, letter = any_of(b"" if integers else b"."), any_of(b"" if integers else b"eE")
    at = _step(end)
    at[0] |= 1
    if (at & blank).any():
        at = _skip(at, blank)
    at = _skip(at & digit, digit)
    at = _skip(_skip(at & blank, blank) & digit, digit)
    for _ in range(n_values):
        at = _skip(at & blank, blank)
        at = _skip(at, digit | (at & minus))
        at = _skip(at, digit | (at & point))
        if (scaled := at & letter).any():
            exponent = _step(scaled)
            sign = exponent & (minus | any_of(b"+"))
            at = (at ^ scaled) | _skip(_skip(exponent, sign) & digit, digit)
    if np.array_equal(at, end):
        return True
    at = _skip(at, blank)
    return np.array_equal(_skip(at, at & any_of(b"\r")), end)


def _step(cursors: Bits) -> Bits:
    """The cursors, one byte on."""
    moved = cursors << 1
    moved[1:] |= cursors[:-1] >> 63
    return moved


def _skip(cursors: Bits, run: Bits) -> Bits:
    """The cursors, each past the bytes of `run` that it stands on. A run of 64 may drop one."""
    moved = cursors + run
    moved[1:] += (moved < run)[:-1]
    moved &= ~run
    return moved
