"""Argument checks and wording that this package's errors share."""

import difflib
import operator
from collections.abc import Collection
from typing import Any


def whole_number(name: str, value: Any, least: int) -> int:
    """`value` as a Python int, which must be at least `least` and fit in 64 bits."""
    try:
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be an integer, but is {value!r}.") from None
    if number.bit_length() > 63:
        raise ValueError(f"{name} must fit in a signed 64-bit integer.")
    if number < least:
        raise ValueError(f"{name} must be at least {least}, but is {number}.")
    return number


def quoted(word: str) -> str:
    """`word` in quotes, cut to a length that suits a message."""
    return repr(word if len(word) <= 40 else word[:37] + "...")


def unknown(what: str, word: str, choices: Collection[str]) -> str:
    """The message for a `word` that is none of `choices`, with the nearest one."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word[:40].lower(), by_lower, n=1)
    guess = f" Did you mean {by_lower[near[0]]!r}?" if near else ""
    return f"Unknown {what} {quoted(word)}.{guess} The choices are {', '.join(choices)}."
