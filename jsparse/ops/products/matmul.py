"""Matrix products."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.placement import placed
from jsparse.encoding import FormatLike
from jsparse.ops.einsums.contraction import Labels, contract, contract_onto
from jsparse.ops.einsums.labelled import labelled_einsum
from jsparse.ops.inputs import as_operand, require_jax_function, require_sparse
from jsparse.ops.products.aggregation import REDUCTIONS, Semiring, aggregate
from jsparse.ops.products.semiring import semiring_product
from jsparse.ops.shapes.reshaping import broadcast_to
from jsparse.storage import SparseArray
from jsparse.storage.build import dense_result
from jsparse.storage.dense import stored_whole
from jsparse.storage.marks import refuse_broken

ROW, INNER, COLUMN, FIRST_BATCH = range(4)


@placed
def matmul(
    a: Any,
    b: Any,
    *,
    reduce: str = "sum",
    combine: Callable[[Any, Any], Any] = jnp.multiply,
    empty: Any = None,
    mask: SparseArray | None = None,
    format: FormatLike = None,
    capacity: int | None = None,
) -> Any:
    """`out[i, j] = reduce over stored k of combine(a[i, k], b[k, j])`, broadcast as in NumPy.

    With a dense operand the result is dense; of two sparse matrices it is sparse.

    Args:
        a: A sparse or dense array.
        b: Likewise.
        reduce: `"sum"`, `"mean"`, `"max"` or `"min"`, over stored entries.
        combine: An elementwise function; `jnp.add` with `"min"` is the min-plus product.
        empty: The result where there is no term, as in an empty row. By default 0; but with any
            other `combine`, `inf` for `"min"` and `-inf` for `"max"`. Integers have no such
            value, so those products need `empty=`: a large number with room to add to it.
        mask: A sparse array whose pattern the result takes. Its values are not used.
        format: The format of a sparse result.
        capacity: The slots of a sparse result; a product of traced sparse matrices needs it.

    Example:
        >>> a = js.asarray(np.array([[1.0, 2.0], [0.0, 3.0]]))
        >>> print(a @ jnp.array([10.0, 1.0]), js.matmul(a, jnp.array([10.0, 1.0]), reduce="max"))
        [12.  3.] [10.  3.]
        >>> road = js.from_coords(([1], [0]), [5.0], (2, 2))
        >>> print(js.matmul(road, jnp.array([0, jnp.inf]), reduce="min", combine=jnp.add))
        [inf  5.]
    """
    plain = reduce == "sum" and combine is jnp.multiply and empty is None
    a, b = as_operand(a, name="matmul"), as_operand(b, name="matmul")
    sparse = [x for x in (a, b) if isinstance(x, SparseArray)]
    is_simple = plain and mask is format is capacity is None
    if is_simple and len(sparse) == 1 and len(sparse[0].layout.shape) <= 2:
        refuse_broken(sparse[0])
        return _with_dense(a, b)  # The common call does no more than find its compiled program.
    left, right, out = _labels(a, b)
    if not plain:
        return _generalised(a, b, Semiring(reduce, combine, empty), mask, format, capacity)
    return labelled_einsum(
        [(a, left), (b, right)], out, name="matmul", mask=mask, format=format, capacity=capacity
    )


def _generalised(
    a: Any, b: Any, semiring: Semiring, mask: Any, format: FormatLike, capacity: int | None
) -> Any:
    if semiring.reduce not in REDUCTIONS:
        raise ValueError(
            f"matmul: reduce is {semiring.reduce!r}; choose one of {', '.join(REDUCTIONS)}."
        )
    require_jax_function(semiring.combine, "matmul: combine")
    sparse = [isinstance(x, SparseArray) for x in (a, b)]
    if not any(sparse):
        raise ValueError(
            "matmul: reduce=, combine= and empty= act on stored entries, so one operand must be "
            "sparse."
        )
    vectors = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    a, b = a if a.ndim > 1 else a.reshape(1, len(a)), b if b.ndim > 1 else b.reshape(len(b), 1)
    if all(sparse) and not vectors:
        return semiring_product(a, b, _labels(a, b), semiring, mask, format, capacity)
    if all(sparse):
        mask = stored_whole(np.ones((a.shape[-2], b.shape[-1]), bool)) if mask is None else mask
        result = semiring_product(a, b, _labels(a, b), semiring, mask).todense()
    elif mask is not None:
        raise ValueError("matmul: with reduce= or combine=, mask= needs two sparse operands.")
    else:
        result = aggregate(a, b, semiring)
    return dense_result(result.squeeze(vectors), "matmul", format, capacity, a, b, drop_zeros=True)


def _labels(a: Any, b: Any) -> tuple[Labels, Labels, Labels]:
    """`matmul`'s subscripts for these operands, once their shapes are known to agree."""
    left, right = (x.shape if hasattr(x, "shape") else () for x in (a, b))
    if not (left and right):
        raise ValueError("matmul needs operands with at least one axis; scale by a scalar with *.")
    inner = right[-2] if len(right) > 1 else right[0]
    if left[-1] != inner:
        raise ValueError(
            f"matmul: shapes {left} and {right} do not match: the first has {left[-1]} columns and "
            f"the second {inner} rows."
        )
    try:
        rank = len(jnp.broadcast_shapes(left[:-2], right[:-2]))
    except ValueError:
        raise ValueError(
            f"matmul: the batch axes of {left} and {right} do not broadcast."
        ) from None
    batch = tuple(range(FIRST_BATCH, FIRST_BATCH + rank))
    rows, columns = (ROW,) * (len(left) > 1), (COLUMN,) * (len(right) > 1)
    return (
        (*batch[rank - len(left[:-2]) :], *rows, INNER),
        (*batch[rank - len(right[:-2]) :], INNER, *columns),
        (*batch, *rows, *columns),
    )


@jax.jit
def _with_dense(a: Any, b: Any) -> jax.Array:
    left, right, out = _labels(a, b)
    if isinstance(a, SparseArray):
        return contract(a, left, [(b, right)], out)
    return contract(b, right, [(a, left)], out)


@placed
def sddmm(a: SparseArray, u: Any, v: Any) -> SparseArray:
    """`a * (u @ v)`, computed only at `a`'s entries. It has `a`'s pattern.

    `v` is read by column, so passing `vt.T` under `jit` costs no copy.

    Example:
        >>> u, v = jnp.array([[1.0], [2.0]]), jnp.array([[3.0, 4.0]])
        >>> print(js.sddmm(js.eye(2), u, v).values)
        [3. 8.]
    """
    a = require_sparse(a, "sddmm")
    u, v = as_operand(u, name="sddmm"), as_operand(v, name="sddmm")
    if min(a.ndim, len(getattr(u, "shape", ())), len(getattr(v, "shape", ()))) < 2:
        raise ValueError(
            "sddmm needs matrices, or batches of them: a is m by n, u m by k, v k by n."
        )
    left, right, out = _labels(u, v)
    if a.shape[-2:] != (u.shape[-2], v.shape[-1]):
        raise ValueError(
            f"sddmm: u @ v has {u.shape[-2]} rows and {v.shape[-1]} columns, but a has shape "
            f"{a.shape}."
        )
    batch = np.broadcast_shapes(a.shape[:-2], u.shape[:-2], v.shape[:-2])
    a = a if a.shape[:-2] == batch else broadcast_to(a, batch + a.shape[-2:])
    labels = tuple(range(FIRST_BATCH + len(out) - 2, FIRST_BATCH + len(batch))) + out
    if isinstance(u, SparseArray) or isinstance(v, SparseArray) or a.n_batch < len(batch):
        return labelled_einsum([(a, labels), (u, left), (v, right)], labels, name="sddmm")
    return contract_onto(a, labels, [(u, left), (v, right)])
