"""The rules that tie an encoding's levels, map and slices together."""

from collections.abc import Sequence

from jsparse.encoding import affine
from jsparse.encoding.level import Level, Slice
from jsparse.encoding.messages import whole_number


class LevelError(ValueError):
    """A broken rule, with the index of the level at fault, so that the parser can point at it."""

    def __init__(self, message: str, level: int | None = None) -> None:
        super().__init__(message)
        self.level = level


def check_width(name: str, width: object) -> int:
    """`width` as a Python int, if positions or coordinates can have it."""
    width = whole_number(name, width, 0)
    if width not in (0, 8, 16, 32, 64):
        raise ValueError(f"{name} must be 8, 16, 32, 64 or 0 (native), but is {width}.")
    return width


def check_structure(
    levels: Sequence[Level], dim_rank: int, n_symbols: int, slices: Sequence[Slice] | None
) -> None:
    """Raises `LevelError` unless the parts make an encoding."""
    _check_variables(levels, dim_rank, n_symbols)
    if not n_symbols:
        _check_map(levels, dim_rank)
    if dim_rank > len(levels):
        raise LevelError(f"{dim_rank} dimensions need as many levels, but there are {len(levels)}.")
    for index, level in enumerate(levels):
        above = levels[index - 1] if index else None
        if level.kind == "batch" and above and above.kind != "batch":
            raise _fault(levels, index, f"is under a {above.kind} level. Batch levels come first")
        if level.kind == "singleton":
            _check_singleton(levels, index)
        if level.kind == "structured":
            _check_structured(levels, index, dim_rank)
    if slices is not None:
        if len(slices) != dim_rank:
            raise LevelError(
                f"{dim_rank} dimensions need one slice each, but there are {len(slices)} slices."
            )
        if dim_rank != len(levels):
            raise LevelError("Slices do not go with a block map: they need one level a dimension.")


def check_has_text(levels: Sequence[Level], dim_rank: int) -> None:
    """Raises `LevelError` for levels that jsparse can build but that MLIR's text refuses."""
    if not levels or not dim_rank:
        raise LevelError("An encoding needs at least one dimension and one level.")
    for index, level in enumerate(levels):
        if level.m is None:
            continue
        if index != len(levels) - 1:
            raise _fault(levels, index, "must be the last level, as it is structured")
        if levels[0].kind == "batch":
            fix = "For a batch, pass the member's format with an array of higher rank"
            raise _fault(levels, index, f"must have only dense levels above it. {fix}")
        if level.m > 255:
            raise _fault(levels, index, "has m above 255, the most that MLIR's text holds")


def _fault(levels: Sequence[Level], index: int, problem: str) -> LevelError:
    return LevelError(f"Level {index} ({levels[index]}) {problem}.", index)


def _check_variables(levels: Sequence[Level], dim_rank: int, n_symbols: int) -> None:
    declared = {"d": dim_rank, "s": n_symbols}
    for index, level in enumerate(levels):
        for variable in affine.variables(level.coordinate):
            if variable.position >= declared[variable.prefix]:
                raise _fault(levels, index, f"uses {affine.to_text(variable)}, which is undeclared")


def _check_map(levels: Sequence[Level], dim_rank: int) -> None:
    """Each dimension is one whole level, or `floordiv k` and later `mod k`."""
    seen: set[int] = set()
    open_blocks: dict[int, int] = {}
    rule = "A dimension d is one level, or d floordiv k and later d mod k, with one k of at least 2"
    for index, level in enumerate(levels):
        if level.expr is not None:
            raise _fault(levels, index, f"makes the map neither a permutation nor blocks. {rule}")
        if level.mod:
            start = open_blocks.pop(level.dim, None)
            if start is None or levels[start].floordiv != level.mod:
                missing = f"d{level.dim} floordiv {level.mod}"
                raise _fault(levels, index, f"has no {missing} of its own above it. {rule}")
        elif level.dim in seen:
            raise _fault(levels, index, f"uses dimension d{level.dim} again. {rule}")
        elif level.floordiv:
            open_blocks[level.dim] = index
        seen.add(level.dim)
    for dim, index in open_blocks.items():
        raise _fault(levels, index, f"has no d{dim} mod {levels[index].floordiv} below it. {rule}")
    for dim in range(dim_rank):
        if dim not in seen:
            raise LevelError(f"No level stores dimension d{dim}. {rule}.")


def _check_singleton(levels: Sequence[Level], index: int) -> None:
    above = levels[index - 1]
    if index == 0 or above.kind not in ("compressed", "loose_compressed", "singleton"):
        raise _fault(levels, index, "must follow a compressed, loose_compressed or singleton level")
    if above.kind == "singleton" and above.soa != levels[index].soa:
        raise _fault(levels, index, "is in a run of singletons, which must be all soa or none")


def _check_structured(levels: Sequence[Level], index: int, dim_rank: int) -> None:
    if any(level.kind != "dense" for level in levels[index + 1 :]):
        raise _fault(levels, index, "must be the last sparse level, as it is structured")
    if any(level.kind not in ("dense", "batch") for level in levels[:index]):
        raise _fault(levels, index, "must have only dense levels above it")
    if dim_rank == len(levels):
        return
    _check_map(levels, dim_rank)  # Symbols do not lift the rule here.
    for level in levels:
        if level.mod and level.mod != levels[index].m:
            raise _fault(
                levels, index, f"needs every block size to equal m, but one is {level.mod}"
            )
