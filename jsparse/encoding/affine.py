"""Affine expressions, folded as they are built and printed in MLIR's canonical form.

MLIR folds locally and does not reach a normal form, so its text depends on which rewrites it
knows and on their order. The ones here are the same, in the same order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias, TypeGuard


class Variable(NamedTuple):
    """A dimension (`prefix` is "d"), a symbol ("s") or a level variable ("l")."""

    prefix: str
    position: int


class Binary(NamedTuple):
    """`lhs op rhs`, where `op` is `+`, `*`, `floordiv`, `ceildiv` or `mod`."""

    op: str
    lhs: Expr
    rhs: Expr


Expr: TypeAlias = int | Variable | Binary


def variables(expr: Expr) -> Iterator[Variable]:
    """Every use of a variable, from left to right."""
    if isinstance(expr, Variable):
        yield expr
    elif isinstance(expr, Binary):
        yield from variables(expr.lhs)
        yield from variables(expr.rhs)


def is_symbolic(expr: Expr) -> bool:
    """Whether `expr` is made of symbols and constants alone."""
    return all(variable.prefix == "s" for variable in variables(expr))


def add(lhs: Expr, rhs: Expr) -> Expr:
    """`lhs + rhs`."""
    folded = _fold_sum(lhs, rhs)
    return _commutative("+", lhs, rhs) if folded is None else folded


def subtract(lhs: Expr, rhs: Expr) -> Expr:
    """`lhs - rhs`."""
    return add(lhs, multiply(rhs, -1))


def multiply(lhs: Expr, rhs: Expr) -> Expr:
    """`lhs * rhs`, of which one is symbolic."""
    if isinstance(lhs, int) and isinstance(rhs, int):
        return _constant(lhs * rhs)
    if not is_symbolic(lhs) and not is_symbolic(rhs):
        raise ValueError("A product is affine only if one side is made of constants and symbols.")
    if isinstance(lhs, int) or not is_symbolic(rhs):
        return multiply(rhs, lhs)
    if rhs in (0, 1):
        return lhs if rhs else 0
    base, factor = _split("*", lhs, 1)
    if factor == 1:
        return _commutative("*", lhs, rhs)
    if isinstance(rhs, int):
        return multiply(base, _constant(factor * rhs))
    return multiply(multiply(base, rhs), factor)


def floordiv(lhs: Expr, rhs: Expr) -> Expr:
    """`lhs floordiv rhs`."""
    if isinstance(rhs, int) and rhs not in (0, 1) and _is(lhs, "+"):
        terms = lhs.lhs, lhs.rhs
        if any(_known_divisor(term) % rhs == 0 for term in terms):
            return add(*(floordiv(term, rhs) for term in terms))
    return _divide("floordiv", lhs, rhs)


def ceildiv(lhs: Expr, rhs: Expr) -> Expr:
    """`lhs ceildiv rhs`."""
    return _divide("ceildiv", lhs, rhs)


def mod(lhs: Expr, rhs: Expr) -> Expr:
    """`lhs mod rhs`."""
    _check_divisor("mod", rhs)
    if not isinstance(rhs, int) or rhs < 1:
        return Binary("mod", lhs, rhs)
    if isinstance(lhs, int):
        return lhs % rhs
    if _known_divisor(lhs) % rhs == 0:
        return 0
    if _is(lhs, "+"):
        for multiple, rest in (lhs.lhs, lhs.rhs), (lhs.rhs, lhs.lhs):
            if _known_divisor(multiple) % rhs == 0:
                return mod(rest, rhs)
    inner, modulus = _split("mod", lhs, 0)
    if modulus >= 1 and modulus % rhs == 0:
        return mod(inner, rhs)
    return Binary("mod", lhs, rhs)


SUMS: dict[str, Callable[[Expr, Expr], Expr]] = {"+": add, "-": subtract}
PRODUCTS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "*": multiply,
    "floordiv": floordiv,
    "ceildiv": ceildiv,
    "mod": mod,
}


def to_text(expr: Expr, *, tight: bool = False) -> str:
    """MLIR's text for `expr`; `tight` puts a compound expression in parentheses."""
    if isinstance(expr, int):
        return str(expr)
    if isinstance(expr, Variable):
        return f"{expr.prefix}{expr.position}"
    op, lhs, rhs = expr
    if op == "+":
        text = f"{to_text(lhs)} {_signed_term(rhs)}"
    elif op == "*" and rhs == -1:
        text = f"-{to_text(lhs, tight=True)}"
    else:
        text = f"{to_text(lhs, tight=True)} {op} {to_text(rhs, tight=True)}"
    return f"({text})" if tight else text


def _signed_term(term: Expr) -> str:
    if isinstance(term, int) and term < 0:
        return f"- {-term}"
    base, factor = _split("*", term, 1)
    if factor == -1:
        return f"- {to_text(base, tight=_is(base, '+'))}"
    if factor < -1:
        return f"- {to_text(base, tight=True)} * {-factor}"
    return f"+ {to_text(term)}"


def _is(expr: Expr, op: str) -> TypeGuard[Binary]:
    return isinstance(expr, Binary) and expr.op == op


def _split(op: str, expr: Expr, default: int) -> tuple[Expr, int]:
    """`(e, c)` if `expr` is `e op c` for a constant `c`, else `(expr, default)`."""
    if _is(expr, op) and isinstance(expr.rhs, int):
        return expr.lhs, expr.rhs
    return expr, default


def _constant(value: int) -> int:
    if value.bit_length() > 63:
        raise ValueError("A constant of the expression does not fit in a signed 64-bit integer.")
    return value


def _commutative(op: str, lhs: Expr, rhs: Expr) -> Binary:
    if isinstance(lhs, Variable) and isinstance(rhs, Variable):
        return Binary(op, min(lhs, rhs), max(lhs, rhs))
    return Binary(op, lhs, rhs)


def _known_divisor(expr: Expr) -> int:
    """The largest integer that is known to divide `expr`."""
    if not isinstance(expr, Binary):
        return abs(expr) if isinstance(expr, int) else 1
    left = _known_divisor(expr.lhs)
    if expr.op == "*":
        return left * _known_divisor(expr.rhs)
    if expr.op in ("+", "mod"):
        return math.gcd(left, _known_divisor(expr.rhs))
    if isinstance(expr.rhs, int) and expr.rhs != 0 and left % expr.rhs == 0:
        return abs(left // expr.rhs)
    return 1


def _check_divisor(op: str, divisor: Expr) -> None:
    if not is_symbolic(divisor):
        raise ValueError(f"The right side of {op} must be made of constants and symbols.")


def _divide(op: str, lhs: Expr, rhs: Expr) -> Expr:
    _check_divisor(op, rhs)
    if not isinstance(rhs, int) or rhs == 0:
        return Binary(op, lhs, rhs)
    if isinstance(lhs, int):
        return lhs // rhs if op == "floordiv" else -(-lhs // rhs)
    if rhs == 1:
        return lhs
    base, factor = _split("*", lhs, 1)
    if factor != 1 and factor % rhs == 0:
        return multiply(base, factor // rhs)
    return Binary(op, lhs, rhs)


def _fold_sum(lhs: Expr, rhs: Expr) -> Expr | None:
    """A simpler form of `lhs + rhs`, if there is one."""
    if isinstance(lhs, int) and isinstance(rhs, int):
        return _constant(lhs + rhs)
    if isinstance(lhs, int) or (is_symbolic(lhs) and not is_symbolic(rhs)):
        return add(rhs, lhs)
    if rhs == 0:
        return lhs
    rest, offset = _split("+", lhs, 0)
    if offset and isinstance(rhs, int):
        return add(rest, _constant(offset + rhs))
    (left, left_factor), (right, right_factor) = _split("*", lhs, 1), _split("*", rhs, 1)
    if left == right:
        return multiply(left, _constant(left_factor + right_factor))
    if offset:
        return add(add(rest, rhs), offset)
    # e - (e floordiv q) * q is e mod q: first for a symbolic q, then for a constant one.
    if right_factor == -1 and _is(right, "*") and right.lhs == Binary("floordiv", lhs, right.rhs):
        return mod(lhs, right.rhs)
    if not (_is(rhs, "*") and _is(rhs.lhs, "floordiv")):
        return None
    if right_factor < 0 and right == Binary("floordiv", lhs, -right_factor):
        return mod(lhs, -right_factor)
    if _is(lhs, "+") and (tail := _fold_sum(lhs.rhs, rhs)) is not None:
        return add(lhs.lhs, tail)
    return None
