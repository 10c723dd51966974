"""The same array with buffers of its own, and without duplicates."""

from jsparse.primitives.guard import Faults
from jsparse.storage.array import SparseArray
from jsparse.storage.batch import per_member
from jsparse.storage.blocks import from_grid
from jsparse.storage.build import build
from jsparse.storage.encodings import coo_encoding
from jsparse.storage.pack import pack
from jsparse.storage.walk import walk


def unview(a: SparseArray) -> SparseArray:
    """`a` with buffers of its own: a copy of a view, any other array itself."""
    return build("slice", walk, a) if a.layout.is_view else a


def without_duplicates(a: SparseArray) -> SparseArray:
    """`a`, as an ordinary array of the same format, with no two entries at one place."""
    if a.layout.distinct:
        return unview(a)
    result = a.layout.for_new_values.encoding.replace(slices=None)

    def member(a: SparseArray) -> SparseArray:
        layout = a.layout.grid if a.layout.blocks else a.layout
        levels = tuple(level.dim for level in layout.levels)
        entries = walk(a._reusing_pattern(a.buffer, layout))
        faults = Faults("sum_duplicates")
        summed = pack(entries, coo_encoding(len(levels), entries.features, levels), faults=faults)
        if not a.layout.blocks:
            return pack(walk(summed), result, faults=faults)
        packed = pack(walk(summed), a.layout.for_new_values.grid.encoding, faults=faults)
        return from_grid(packed, a.layout.for_new_values)

    return per_member(member, a)
