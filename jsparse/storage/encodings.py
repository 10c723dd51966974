"""The encoding of a result: the user's format, an operand's where it fits, or COO."""

from jsparse.encoding import Encoding, FormatLike, Level, format_name, resolve_format
from jsparse.storage.layout import Layout, has_one_child


def target_encoding(
    format: FormatLike, ndim: int, n_batch: int, features: tuple[int, ...]
) -> Encoding:
    """What a user's format means for an array that has batch levels and features already.

    Both are kept unless the format leaves no room for them. `features` are a member's dimensions.
    """
    rank = ndim - n_batch
    n_dense = 0
    while rank - 1 - n_dense in features and rank - n_dense > 2:
        n_dense += 1
    for batch, dense in ((n_batch, n_dense), (n_batch, 0)):
        try:
            return resolve_format(format, ndim, n_batch=batch, n_dense=dense)
        except ValueError:
            continue
    return resolve_format(format, ndim)


def result_encoding(like: Layout, ndim: int, features: tuple[int, ...] = ()) -> Encoding:
    """The member encoding for a new pattern: `like`'s where any pattern of this rank fits it."""
    encoding = like.for_new_values.encoding.replace(slices=None)
    levels = like.levels[: like.split]
    one_child = has_one_child(levels)
    general = not one_child and all(level.kind != "structured" for level in levels)
    if general and ndim == len(like.shape) and set(like.features) <= set(features):
        return encoding
    dims = [dim for dim in range(ndim) if dim not in features]
    if len(dims) != 2 or one_child or format_name(encoding) == "coo":
        return coo_encoding(ndim, features)
    if ndim == len(like.shape) and levels[0].dim == dims[1]:
        dims.reverse()
    sparse = [Level("dense", dims[0]), Level("compressed", dims[1])]
    return Encoding(sparse + [Level("dense", dim) for dim in features])


def coo_encoding(
    ndim: int, features: tuple[int, ...] = (), order: tuple[int, ...] | None = None
) -> Encoding:
    """Sorted COO without duplicates over the dimensions in `order`, above dense features."""
    dims = [dim for dim in (range(ndim) if order is None else order) if dim not in features]
    sparse = [
        Level("singleton" if k else "compressed", dim, unique=k == len(dims) - 1)
        for k, dim in enumerate(dims)
    ]
    return Encoding(sparse + [Level("dense", dim) for dim in features])
