"""A call of every primitive, with the results that NumPy and SciPy give."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jsparse.primitives import (
    coiterate,
    marks,
    positions,
    search,
    segment_argmax,
    segment_softmax,
    sort,
    spgemm,
)
from jsparse.primitives.contraction.primitive import contract_op
from jsparse.primitives.contraction.spec import ENTRY, SEGMENT, Spec, Term
from jsparse.primitives.operation import Operation
from tests.formats import dense


class Example(NamedTuple):
    """`linear` lists the groups of operands, from the end, that the last result is linear in."""

    operation: Operation
    operands: list
    params: dict
    expected: list
    linear: tuple = ()


def ints(*x):
    return np.array(x, np.int32)


def pattern(a):
    return [a.indptr, a.indices]


def filled(x, slots, fill=0):
    return np.pad(x, (0, slots - len(x)), constant_values=fill)


def at(x, a):
    """The elements of a matrix at the entries of `a`."""
    return (x.toarray() if sp.issparse(x) else x)[a.nonzero()]


def numbered(a):
    return sp.csr_array((np.arange(1, a.nnz + 1), a.indices, a.indptr), a.shape)


N = 6
A, B = (sp.csr_array(abs(dense((N, N), seed, 0.5))) for seed in (0, 1))
X = np.random.default_rng(0).random((N, 3), np.float32)
CHANGE = np.cos(np.arange(A.nnz, dtype="f4"))
ROWS, STORED, BOTH = A.nonzero()[0].astype(np.int32), A.toarray() != 0, A.nnz + B.nnz
SUM, PRODUCT, CSC = A + B, (A @ B).sorted_indices(), A.tocsc()
PEAKS = np.where(STORED, A.toarray(), -np.inf).max(1)
SOFTMAX = np.exp(A.data) / np.bincount(ROWS, np.exp(A.data))[ROWS].astype("f4")
TERMS = np.where(STORED[..., None], A.toarray()[..., None] * X, -np.inf)
BEST = np.where(STORED.any(1)[:, None], TERMS.max(1), 0)
WINNERS = (np.take_along_axis(numbered(A).toarray(), TERMS.argmax(1), 1) - 1).astype(np.int32)
BY_COLUMN = {"segments": N, "sizes": (), "ids_ascend": False, "counted": False}


def contraction(given, out, expected):
    arrays, terms = zip(*given)
    spec = Spec(terms, out, expected.shape, A.nnz, n_keys=1, loose=False)
    return Example(contract_op, [*pattern(A), *arrays], {"spec": spec}, [expected], ((-1,), (-2,)))


def spread(mode, values, expected, linear=()):
    operation = dict(zip(["slope", "max", "softmax", "add"], segment_softmax.SPREAD_OPS))[mode]
    params = {"loose": False, "mode": mode}
    return Example(operation, [A.indptr, *values], params, [expected], linear)


VALUES, BY_ROW, BY_KEY = Term(ENTRY), Term(SEGMENT, (0,)), Term(0, (0,))
EXAMPLES = {
    "spmm": contraction([(A.data, VALUES), (X, BY_KEY)], BY_ROW, A @ X),
    "transposed": contraction([(A.data, VALUES), (X, BY_ROW)], BY_KEY, A.T @ X),
    "sddmm": contraction([(X, BY_ROW), (X, BY_KEY)], VALUES, at(X @ X.T, A)),
    "expand": Example(
        positions.expand_op, [A.indptr], {"slots": 30, "loose": False}, [filled(ROWS, 30, -1)]
    ),
    "prefix_sums": Example(
        positions.prefix_sums_op, [np.diff(A.indptr)], {"dtype": np.dtype("i4")}, [A.indptr]
    ),
    "search": Example(
        search.search_op,
        [ints(0, 0, 2), ints(2, 4, 4), ints(5, 4, 0), ints(1, 3, 4, 7)],
        {},
        [[2] * 3],
    ),
    "tally": Example(
        sort.tally_op,
        [ints(A.nnz), A.indices],
        {"segments": N, "counted": True, "in_order": False},
        [CSC.indptr],
    ),
    "order": Example(sort.order_op, [ints(A.nnz), A.indices, ROWS], BY_COLUMN, pattern(CSC)),
    "order_values": Example(
        sort.order_values_op,
        [ints(A.nnz), A.indices, ROWS, A.data],
        BY_COLUMN,
        [*pattern(CSC), CSC.data],
        ((-1,),),
    ),
    "sum_runs": Example(
        sort.sum_runs_op,
        [ints(0, 3, 4), ints(1, 1, 2, 2), np.float32([1, 2, 4, 8])],
        {},
        [[0, 2, 3], [1, 2, 2, 0], [3, 4, 8, 0]],
        ((-1,),),
    ),
    "coiterate": Example(
        coiterate.coiterate_op,
        pattern(A) + pattern(B),
        {"union": True},
        [
            SUM.indptr,
            filled(SUM.indices, BOTH),
            *(filled(at(numbered(x), SUM), BOTH) - 1 for x in (A, B)),
        ],
    ),
    "merge_values": Example(
        coiterate.merge_values_op,
        [*pattern(A), *pattern(B), A.data, B.data],
        {"operation": "add"},
        [SUM.indptr, filled(SUM.indices, BOTH), filled(SUM.data, BOTH)],
        ((-2, -1),),
    ),
    "product_pattern": Example(
        spgemm.pattern_op,
        pattern(A) + pattern(B),
        {"columns": N, "capacity": PRODUCT.nnz},
        pattern(PRODUCT),
    ),
    "product": Example(
        spgemm.product_op,
        [*pattern(A), *pattern(B), A.data, B.data],
        {"columns": N, "capacity": PRODUCT.nnz},
        [*pattern(PRODUCT), PRODUCT.data],
        ((-1,), (-2,)),
    ),
    "masked_product": Example(
        spgemm.masked_op,
        [*pattern(A), *pattern(B), *pattern(A), A.data, B.data],
        {"columns": N, "roles": (0, 1, 2)},
        [at(PRODUCT, A)],
        ((-1,), (-2,)),
    ),
    "sums": spread("add", [A.data], A.sum(1)[ROWS], ((-1,),)),
    "maxima": spread("max", [A.data], PEAKS[ROWS]),
    "softmax": spread("softmax", [A.data], SOFTMAX),
    "slope": spread(
        "slope",
        [SOFTMAX, CHANGE],
        SOFTMAX * (CHANGE - np.bincount(ROWS, SOFTMAX * CHANGE)[ROWS]),
        ((-1,),),
    ),
    "largest": Example(segment_softmax.largest_op, [A.indptr, A.data], {}, [PEAKS]),
    "winners": Example(
        segment_argmax.winners_op,
        [*pattern(A), A.data, X],
        {"combine": jnp.multiply, "mode": "max"},
        [BEST, WINNERS],
    ),
    "picked": Example(
        segment_argmax.picked_op,
        [A.indptr, WINNERS, A.indices, A.data, X],
        {"x_rows": N, "roles": (0, 1, 2)},
        [BEST],
        ((-1,), (-2,)),
    ),
    "any_outside": Example(
        marks.any_outside_op, [ints(0, 2, 9), np.int32(2)], {"size": 3}, [[0] * marks.SHARES]
    ),
    "spoil": Example(
        marks.spoil_op,
        [jnp.array(False), jnp.asarray(A.data)],
        {"is_index": False},
        [A.data],
        ((-1,),),
    ),
}
