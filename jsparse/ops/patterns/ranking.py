"""Ranking scores with the integer sort. NaN ranks above every number, so that it is not lost."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import Array, arange, cast, namespace, on_host, where
from jsparse.primitives.sort import order
from jsparse.primitives.stream import Stream

_DIGIT = 16


def magnitude(x: Array) -> Array:
    """`abs(x)`, which for signed integers is unsigned so that the most negative one has one."""
    size = abs(x)
    return size.astype(f"uint{8 * x.dtype.itemsize}") if x.dtype.kind == "i" else size


def as_scores(scores: Array, shape: Sequence[int], name: str) -> Array:
    """Real scores of this shape, outside differentiation, with one NaN and one zero."""
    if np.shape(scores) != tuple(shape) or np.iscomplexobj(scores):
        raise ValueError(
            f"{name} must give real scores of shape {tuple(shape)}, but gave {np.shape(scores)} "
            f"of dtype {jnp.result_type(scores)}."
        )
    if not jnp.issubdtype(scores.dtype, jnp.floating):
        return cast(scores, np.uint8) if scores.dtype == bool else scores
    xp = namespace(scores)
    scores = scores if xp is np else lax.stop_gradient(scores)
    scores = cast(scores, np.float32) if scores.dtype.itemsize < 4 else scores
    return where(scores != 0, where(~xp.isnan(scores), scores, math.nan))


def _descending(scores: Array) -> Array:
    """Unsigned integers that ascend as the scores descend."""
    bits = 8 * scores.dtype.itemsize
    word = np.dtype(f"uint{bits}").type
    code, sign = scores.view(word), word(1 << bits - 1)
    if scores.dtype.kind == "f":
        return namespace(code).where(code < sign, ~code ^ sign, code)
    return ~code ^ sign if scores.dtype.kind == "i" else ~code


def best_first(
    scores: Array,
    mask: Array,
    groups: Sequence[tuple[Array, int]] = (),
    ties: Sequence[tuple[Array, int]] = (),
) -> Stream:
    """The slots under `mask`, sorted by `groups`, then by falling score, then by `ties`.

    `groups` and `ties` are keys with their sizes. The stream's values are the slots.
    """
    code, bits = _descending(scores), 8 * scores.dtype.itemsize
    size = 1 << min(bits, _DIGIT)
    word: Any = code.dtype.type
    digits = [
        (cast((code >> word(shift)) & word(size - 1), np.int32), size)
        for shift in reversed(range(0, bits, _DIGIT))
    ]
    keys, sizes = zip(*groups, *digits, *ties)
    slots = arange(len(scores), mask, *keys)
    return order(where(mask, slots * 0, -1), keys, slots, segments=1, sizes=sizes)


def best_of_rows(scores: Array, k: int) -> Array:
    """Where the `k` highest scores lie along the last axis, ascending. The first of equals wins."""
    if on_host(scores):
        return np.sort(np.argsort(_descending(scores), kind="stable")[..., :k]).astype(np.int32)
    return lax.sort(lax.top_k(scores, k)[1], is_stable=False)
