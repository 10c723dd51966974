"""FROSTT files: plain, or with MLIR's two header lines, `rank entries` and then the sizes."""

import itertools
from typing import IO, Any

from jsparse.io.contents import Contents
from jsparse.io.limits import check_sizes
from jsparse.io.lines import Block, Line, Lines
from jsparse.io.table import Columns, Table, read_table, write_table
from jsparse.ops.inputs import dtype_for

_MARK = "extended FROSTT format"


def read_frostt(file: IO[bytes], dtype: Any) -> Contents:
    """The entries of a file. Without a header, each size is the largest index."""
    lines = Lines(file, "#;")
    first, second, third = lines.take(), lines.take(), lines.peek()
    if first is None:
        raise ValueError("the file has neither a header nor an entry, so it gives no shape.")
    marked = _MARK in lines.start.partition("\n")[0] and len(first.text.split()) == 2
    if marked or _has_header(first, second, third):
        return _read_extended(lines, first, second, dtype)
    rank = len(first.text.split()) - 1
    if not rank:
        raise first.error("expected indices and then a value, separated by white space.")
    check_sizes((0,) * rank)
    columns = Columns((2**63 - 1,) * rank, "real", dtype_for(float, dtype))
    taken = [Block(*line) for line in (first, second) if line]
    coords, values = read_table(itertools.chain(taken, lines.blocks()), columns, None)
    return Contents(tuple(int(c.max()) + 1 for c in coords), coords, values)


def _has_header(first: Line, second: Line | None, third: Line | None) -> bool:
    """The lines of a plain file are all as long, and those of an extended one are not."""
    if second is None or len(first.text.split()) != 2 or not first.is_counts():
        return False
    if (
        third is None
        and first.counts("")[0] == len(second.text.split()) == 2
        and second.is_counts()
    ):
        raise first.error(
            "this may be the header of a matrix without entries, or a vector's first entry. For "
            f"a header, begin the file with '# {_MARK}'; for an entry, write its value as 1.0."
        )
    rank, following = first.counts("")[0], third if len(second.text.split()) == 2 else second
    return following is not None and len(following.text.split()) != 2 and rank > 0


def _read_extended(lines: Lines, first: Line, second: Line | None, dtype: Any) -> Contents:
    rank, count = first.counts("the rank and the number of entries", 2)
    if second is None:
        raise ValueError("the file ends before the line that gives the sizes.")
    shape = second.counts(f"the sizes of the {rank} axes that line {first.number} declares", rank)
    check_sizes(shape)
    entry = lines.peek()
    is_complex = entry is not None and len(entry.text.split()) == rank + 2
    field, own = ("complex", complex) if is_complex else ("real", float)
    columns = Columns(shape, field, dtype_for(own, dtype))
    columns.check_promise(count, lines.size, first)
    return Contents(shape, *read_table(lines.blocks(), columns, count))


def write_frostt(file: IO[bytes], contents: Contents) -> None:
    """Writes the extended form, so that the shape survives."""
    shape, coords, values = contents
    file.write(f"# {_MARK}\n{len(shape)} {len(values)}\n{' '.join(map(str, shape))}\n".encode())
    write_table(file, Table(coords, values))
