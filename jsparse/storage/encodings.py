"""The encoding of a result: the user's format, an operand's where it fits, or COO."""

import functools
from collections.abc import Sequence

from jsparse.encoding import Encoding, FormatLike, Level, format_name, resolve_format
from jsparse.storage.layout import Layout, has_one_child


def chosen_encoding(
    format: FormatLike, like: Layout, ndim: int, n_batch: int, features: tuple[int, ...]
) -> Encoding:
    """A whole result's encoding: the user's format if there is one, else that nearest to `like`."""
    if format is None:
        return result_encoding(like, ndim - n_batch, features).batched(n_batch)
    return target_encoding(format, ndim, n_batch, features)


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
    general = not (one_child or like.grouped)
    if general and ndim == len(like.shape) and set(like.features) <= set(features):
        return encoding
    dims = [dim for dim in range(ndim) if dim not in features]
    if len(dims) != 2 or one_child or format_name(encoding) == "coo":
        return coo_encoding(ndim, features)
    if ndim == len(like.shape) and levels[0].dim == dims[1]:
        dims.reverse()
    return coo_encoding(ndim, features, tuple(dims), lead=1)


@functools.lru_cache(maxsize=1024)
def coo_encoding(
    ndim: int,
    features: tuple[int, ...] = (),
    order: tuple[int, ...] | None = None,
    *,
    lead: int = 0,
    canonical: bool = True,
) -> Encoding:
    """COO over the dimensions in `order`, of which the first `lead` are dense, above features.

    It is sorted and has no duplicates, if `canonical`. A matrix with `lead=1` is CSR.
    """
    dims = [dim for dim in (range(ndim) if order is None else order) if dim not in features]
    levels = [Level("dense", dim) for dim in (*dims, *features)]
    sparse = slice(lead, len(dims))
    levels[sparse] = coo_levels(levels[sparse], unique=canonical, ordered=canonical)
    return Encoding(levels)


def coo_levels(over: Sequence[Level], *, unique: bool, ordered: bool) -> list[Level]:
    """Levels that list the coordinates of the levels `over`, one tuple for each entry."""
    return [
        Level(
            "singleton" if k else "compressed",
            level.dim,
            floordiv=level.floordiv,
            mod=level.mod,
            unique=unique and k == len(over) - 1,
            ordered=ordered,
        )
        for k, level in enumerate(over)
    ]
