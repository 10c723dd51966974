"""`einsum` and `tensordot`: NumPy's ways to say which axes meet, turned into integer labels."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jsparse.core.placement import placed
from jsparse.encoding import FormatLike
from jsparse.ops.einsums.labelled import labelled_einsum
from jsparse.ops.inputs import as_axes, as_operand
from jsparse.storage import SparseArray

Indices = list[Any]  # Letters or integers, and at most one Ellipsis.


@placed
def einsum(
    subscripts: Any,
    *operands: Any,
    mask: SparseArray | None = None,
    format: FormatLike = None,
    capacity: int | None = None,
    optimize: Any = None,
) -> Any:
    """The sum of products that `subscripts` describes, over any sparse and dense operands.

    The result is dense when at most one axis of the sparse operands survives, batch axes and
    features not counted. Otherwise it is sparse, and axes that only dense operands have are its
    features. One sparse operand with any dense ones is a single pass over its entries.

    Args:
        subscripts: As in NumPy, with `...`, implicit output, repeated indices and sizes of 1 that
            broadcast. NumPy's form with a list of integers after each operand works too.
        operands: Sparse or dense arrays.
        mask: A sparse array whose pattern the result takes. Its values are not used.
        format: Makes the result sparse, in this format.
        capacity: The slots of a sparse result. A product of traced sparse operands that each
            keep an axis of their own needs it; in a chain, it bounds each such product.
        optimize: Accepted as in NumPy. The order of work follows from which operands are sparse.

    Example:
        >>> t = js.from_coords([[0, 1], [0, 1], [1, 0]], [2.0, 3.0], (2, 2, 2))
        >>> b, c = jnp.array([[1.0], [10.0]]), jnp.array([[1.0], [5.0]])
        >>> print(js.einsum("ijk,jr,kr->ir", t, b, c))
        [[10.]
         [30.]]
    """
    if isinstance(subscripts, str):
        inputs, output = _parse(subscripts)
    else:
        operands, inputs, output = _interleaved(subscripts, *operands)
    if len(inputs) != len(operands):
        raise ValueError(
            f"einsum: the subscripts name {len(inputs)} operands, but there are {len(operands)}."
        )
    arrays = [as_operand(x, name="einsum") for x in operands]
    labels, out = _labels(inputs, output, [len(getattr(x, "shape", ())) for x in arrays])
    options: dict[str, Any] = {"mask": mask, "format": format, "capacity": capacity}
    return labelled_einsum(list(zip(arrays, labels)), out, name="einsum", **options)


def _parse(subscripts: str) -> tuple[list[Indices], Indices | None]:
    def indices(term: str) -> Indices:
        before, dots, after = term.partition("...")
        wrong = next((c for c in before + after if not c.isalpha()), None)
        if wrong is not None:
            raise ValueError(
                f"einsum: {subscripts!r} has {wrong!r} in {term!r}, where only letters and one "
                "'...' may stand."
            )
        return [*before, *[...] * bool(dots), *after]

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    return [indices(term) for term in inputs.split(",")], indices(output) if arrow else None


def _interleaved(*items: Any) -> tuple[tuple[Any, ...], list[Indices], Indices | None]:
    def indices(term: Any) -> Indices:
        if isinstance(term, list | tuple | range) and list(term).count(...) <= 1:
            return [k if k is ... else operator.index(k) for k in term]
        raise ValueError(
            "einsum takes a string of subscripts and then the operands, or each operand followed "
            f"by a list of integers, but got {type(term).__name__} in place of such a list."
        )

    pairs = len(items) // 2 * 2
    output = indices(items[-1]) if pairs < len(items) else None
    return items[:pairs:2], [indices(term) for term in items[1::2]], output


def _labels(
    inputs: list[Indices], output: Indices | None, ranks: Sequence[int]
) -> tuple[list[list[int]], list[int]]:
    """The axes of `...` are numbered first, from the left; then the named ones, in order."""
    spans = [rank - len(term) + (... in term) for term, rank in zip(inputs, ranks)]
    for k, (term, span) in enumerate(zip(inputs, spans)):
        if span < 0 or (span and ... not in term):
            raise ValueError(
                f"einsum: operand {k} has {ranks[k]} axes, but subscripts for {ranks[k] - span}."
            )
    named, most = [x for term in inputs for x in term if x is not ...], max(spans, default=0)
    numbers = {x: most + k for k, x in enumerate(sorted(set(named)))}
    if output is None:
        output = [..., *(x for x in numbers if named.count(x) == 1)]
    for x in output:
        if x is not ... and (x not in numbers or output.count(x) > 1):
            why = "more than once" if x in numbers else "but in no operand"
            raise ValueError(f"einsum: the index {x!r} is in the output {why}.")
    if most and ... not in output:
        raise ValueError(f"einsum: '...' stands for {most} axes, so the output needs '...' too.")

    def numbered(term: Indices, span: int) -> list[int]:
        return [k for x in term for k in (range(most - span, most) if x is ... else [numbers[x]])]

    return [numbered(term, span) for term, span in zip(inputs, spans)], numbered(output, most)


@placed
def tensordot(
    a: Any, b: Any, axes: Any = 2, *, format: FormatLike = None, capacity: int | None = None
) -> Any:
    """The sum of products over pairs of axes, as in NumPy. The result is as for `einsum`.

    Args:
        a: A sparse or dense array.
        b: Likewise.
        axes: How many of `a`'s last axes meet `b`'s first; or the axes of `a` and those of `b`.
        format: Makes the result sparse, in this format.
        capacity: The slots of a sparse result.

    Example:
        >>> print(js.tensordot(js.eye(2), js.eye(2)), js.tensordot(js.eye(2), js.eye(2), 0).nse)
        2.0 4
    """
    a, b = as_operand(a, name="tensordot"), as_operand(b, name="tensordot")
    left, right = (getattr(x, "shape", ()) for x in (a, b))
    if not np.iterable(axes):
        if not 0 <= operator.index(axes) <= min(len(left), len(right)):
            raise ValueError(f"tensordot: shapes {left} and {right} do not both have {axes} axes.")
        axes = range(len(left) - axes, len(left)), range(axes)
    if len(axes) != 2:
        raise ValueError(f"tensordot: axes must be a count or a pair of sequences, but is {axes}.")
    first, second = as_axes(axes[0], len(left)), as_axes(axes[1], len(right))
    if [left[axis] for axis in first] != [right[axis] for axis in second]:
        raise ValueError(
            f"tensordot: axes {first} of shape {left} do not match axes {second} of shape {right}."
        )
    met = dict(zip(second, first))
    labels = range(len(left)), [met.get(axis, len(left) + axis) for axis in range(len(right))]
    out = [label for own in labels for label in own if label not in first]
    options: dict[str, Any] = {"format": format, "capacity": capacity}
    return labelled_einsum(list(zip((a, b), labels)), out, name="tensordot", **options)
