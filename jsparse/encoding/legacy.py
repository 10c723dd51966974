"""Reads the keys with which older MLIR releases spelt the map, and puts them together."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from jsparse.encoding.affine import Expr, Variable
from jsparse.encoding.level import Level, Slice
from jsparse.encoding.maps import verified
from jsparse.encoding.messages import quoted
from jsparse.encoding.terms import Scope, read_slice
from jsparse.encoding.tokens import Token, Tokens

_LEVEL_TYPE = re.compile(
    r'"(?:(?P<kind>dense|compressed|singleton)|compressed(?:[-_]hi|\(hi\)))'
    r'(?P<nu>[-_]nu)?(?P<no>[-_]no)?"'
)


class _AffineMap(NamedTuple):
    start: Token
    dim_rank: int
    n_symbols: int
    results: list[Expr]


def _read_affine_map(tokens: Tokens) -> _AffineMap:
    start, scope = tokens.next, Scope(tokens)
    tokens.expect("affine_map", "<")
    dims = tokens.items("()", lambda: scope.declare("d"))
    symbols = tokens.items("[]", lambda: scope.declare("s"), optional=True)
    tokens.expect("->")
    results = tokens.items("()", lambda: scope.expression("ds"))
    tokens.expect(">")
    return _AffineMap(start, len(dims), len(symbols), results)


def _read_level_types(tokens: Tokens) -> list[Token]:
    return tokens.items("[]", lambda: tokens.take("string", 'a quoted level type, as in "dense"'))


def _read_slices(tokens: Tokens) -> list[Slice]:
    return tokens.items("[]", lambda: read_slice(tokens))


# Each key's part of the map, and its reader.
KEYS: dict[str, tuple[str, Callable[[Tokens], Any]]] = {
    "dimLevelType": ("types", _read_level_types),
    "lvlTypes": ("types", _read_level_types),
    "dimOrdering": ("ordering", _read_affine_map),
    "dimToLvl": ("ordering", _read_affine_map),
    "higherOrdering": ("higher", _read_affine_map),
    "slice": ("slices", _read_slices),
    "dimSlices": ("slices", _read_slices),
}


def assemble_map(tokens: Tokens, start: Token, parts: dict[str, Any]) -> dict[str, Any]:
    """Verifies the map that `parts`, named as in `KEYS`, make. Returns arguments of `Encoding`."""
    types, ordering, higher = parts["types"], parts.get("ordering"), parts.get("higher")
    identity = [Variable("d", dim) for dim in range(len(types))]
    first = higher or ordering or _AffineMap(start, len(types), 0, list(identity))
    results = first.results
    if len(results) != len(types):
        message = f"The map has {len(results)} results, but there are {len(types)} level types."
        raise tokens.error(message, first.start)
    if higher and ordering:
        sizes = ordering.dim_rank, len(ordering.results), ordering.n_symbols
        if sizes != (len(types), len(types), 0) or set(ordering.results) != set(identity):
            message = f"Beside higherOrdering, this must be a permutation of {len(types)} levels."
            raise tokens.error(message, ordering.start)
        results = [results[variable.position] for variable in ordering.results]
    levels = [(name, _to_level(tokens, name, result)) for name, result in zip(types, results)]
    slices = parts.get("slices") or None
    return verified(tokens, start, levels, first.dim_rank, first.n_symbols, slices)


def _to_level(tokens: Tokens, name: Token, coordinate: Expr) -> Level:
    with tokens.blame(name):
        match = _LEVEL_TYPE.fullmatch(name.text)
        if not match:
            raise ValueError(
                f"Unknown level type {quoted(name.text[1:-1])}. The older ones are dense, "
                "compressed, compressed-hi and singleton, then -nu and -no, in that order."
            )
        kind = match["kind"] or "loose_compressed"
        return Level.over(coordinate, kind, unique=not match["nu"], ordered=not match["no"])
