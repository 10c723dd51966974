"""Reads `[symbols] {level variables} (dimensions) -> (levels)`."""

from typing import Any, NamedTuple

from jsparse.encoding import affine
from jsparse.encoding.affine import Expr, Variable
from jsparse.encoding.level import KINDS, PROPERTIES, UNSLICED, Level, Slice
from jsparse.encoding.messages import quoted, unknown
from jsparse.encoding.terms import Scope, read_slice
from jsparse.encoding.tokens import Token, Tokens
from jsparse.encoding.verify import LevelError, check_has_text, check_structure


class _Dimension(NamedTuple):
    name: Token
    inverse: Expr | None
    slice: Slice | None


def read_map(tokens: Tokens) -> dict[str, Any]:
    """Reads and verifies a map. Returns the arguments of `Encoding` that it gives."""
    start, scope = tokens.next, Scope(tokens)
    tokens.items("[]", lambda: scope.declare("s"), optional=True)
    variables = tokens.items("{}", lambda: scope.declare("l"), optional=True)
    dims = tokens.items("()", lambda: _read_dimension(tokens, scope))
    if tokens.next.text == "[":
        raise tokens.error("Symbols go before the dimensions, as in [s](i, j).", tokens.next)
    tokens.expect("->")
    unbound = list(variables)

    def read_level() -> tuple[Token, Level]:
        if variables:
            _read_binding(tokens, unbound)
        return tokens.next, _read_level(tokens, scope)

    levels = tokens.items("()", read_level)
    if unbound:
        message = f"The level variable {quoted(unbound[0].text)} is bound by no level."
        raise tokens.error(message, unbound[0])
    slices = [dim.slice or UNSLICED for dim in dims] if any(dim.slice for dim in dims) else None
    fields = verified(tokens, start, levels, len(dims), scope.counts["s"], slices)
    if any(dim.inverse is not None for dim in dims):
        if scope.counts["s"]:
            raise tokens.error("A map with symbols cannot state an inverse.", start)
        _check_inverses(tokens, dims, variables, fields["levels"])
    return fields


def verified(
    tokens: Tokens,
    start: Token,
    placed_levels: list[tuple[Token, Level]],
    dim_rank: int,
    n_symbols: int,
    slices: list[Slice] | None,
) -> dict[str, Any]:
    """The arguments of `Encoding`, or an error at the level that breaks a rule, else at `start`."""
    levels = [level for _, level in placed_levels]
    try:
        check_has_text(levels, dim_rank)
        check_structure(levels, dim_rank, n_symbols, slices)
    except LevelError as error:
        place = start if error.level is None else placed_levels[error.level][0]
        raise tokens.error(str(error), place) from None
    return {"levels": levels, "dim_rank": dim_rank, "n_symbols": n_symbols, "slices": slices}


def _read_dimension(tokens: Tokens, scope: Scope) -> _Dimension:
    name = scope.declare("d")
    inverse = scope.expression("ls") if tokens.accept("=") else None
    if not tokens.accept(":"):
        return _Dimension(name, inverse, None)
    if not tokens.accept("#sparse_tensor<"):
        raise tokens.unexpected("#sparse_tensor<slice(offset, size, stride)>")
    tokens.expect("slice")
    window = read_slice(tokens)
    tokens.expect(">")
    return _Dimension(name, inverse, window)


def _read_binding(tokens: Tokens, unbound: list[Token]) -> None:
    if not unbound:
        raise tokens.error("There are more levels than declared level variables.", tokens.next)
    name = unbound.pop(0).text
    if not tokens.accept(name):
        raise tokens.unexpected(f"the level variable {quoted(name)} (each is bound, in order)")
    tokens.expect("=")


def _read_level(tokens: Tokens, scope: Scope) -> Level:
    coordinate = scope.expression("ds")
    tokens.expect(":")
    kind = tokens.take("name", f"a level type ({', '.join(KINDS)})")
    fields: dict[str, Any] = {}
    if kind.text == "structured":
        sizes = tokens.items("[]", lambda: tokens.integer("an integer"), optional=True)
        if len(sizes) != 2:
            raise tokens.error("A structured level takes two sizes, as in structured[2, 4].", kind)
        fields["n"], fields["m"] = sizes
    fields.update(tokens.items("()", lambda: _read_property(tokens), optional=True))
    with tokens.blame(kind):
        return Level.over(coordinate, kind.text, **fields)


def _read_property(tokens: Tokens) -> tuple[str, bool]:
    name = tokens.take("name", f"a level property ({', '.join(PROPERTIES)})")
    if name.text in ("unique", "ordered"):
        raise tokens.error(f"A level is {name.text} by default. Leave the word out.", name)
    if name.text not in PROPERTIES:
        raise tokens.error(unknown("level property", name.text, PROPERTIES), name)
    return PROPERTIES[name.text]


def _check_inverses(
    tokens: Tokens, dims: list[_Dimension], variables: list[Token], levels: list[Level]
) -> None:
    """Like MLIR, accepts a blocked dimension only as `block * size + place`, in that order."""
    if not variables:
        message = "An inverse needs level variables, as in {l} (i = l) -> (l = i : dense)."
        raise tokens.error(message, dims[0].name)
    inverses: list[Expr] = [0] * len(dims)
    spellings: list[list[str]] = [[] for _ in dims]
    for index, (variable, level) in enumerate(zip(variables, levels)):
        term = affine.multiply(Variable("l", index), level.floordiv or 1)
        inverses[level.dim] = affine.add(inverses[level.dim], term)
        factor = f" * {level.floordiv}" if level.floordiv else ""
        spellings[level.dim].append(variable.text + factor)
    for dim, inverse, terms in zip(dims, inverses, spellings):
        if dim.inverse != inverse:
            needed = quoted(f"{dim.name.text} = {' + '.join(terms)}")
            message = f"The inverse must read {needed}. State it for every dimension or for none."
            raise tokens.error(message, dim.name)
