"""The operations, a folder for each family. The import linter checks the folders' order."""

from jsparse.ops.building.assembly import assemble
from jsparse.ops.building.construct import ell, eye, from_coords, zeros
from jsparse.ops.building.stacking import stack
from jsparse.ops.converting.conversion import (
    asformat,
    astype,
    compact,
    sum_duplicates,
    todense,
    validate,
)
from jsparse.ops.converting.freezing import freeze, unfreeze
from jsparse.ops.converting.inspection import count_entries, entries, locate
from jsparse.ops.converting.partition import split_rows
from jsparse.ops.einsums.notation import einsum, tensordot
from jsparse.ops.indexing.at import At
from jsparse.ops.indexing.getitem import getitem
from jsparse.ops.indexing.views import slice
from jsparse.ops.patterns.pruning import top_k
from jsparse.ops.patterns.randomness import random
from jsparse.ops.patterns.regrowth import regrow
from jsparse.ops.patterns.selection import eliminate_zeros, select, tril, triu
from jsparse.ops.pointwise.arithmetic import (
    absolute,
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    compare,
    divide,
    maximum,
    minimum,
    multiply,
    power,
    subtract,
)
from jsparse.ops.pointwise.mapping import map_linear, map_values, with_values
from jsparse.ops.pointwise.merging import merge
from jsparse.ops.products.attention import attention
from jsparse.ops.products.convolution import conv
from jsparse.ops.products.matmul import matmul, sddmm
from jsparse.ops.reducing import reductions
from jsparse.ops.reducing.reductions import reduce
from jsparse.ops.reducing.softmaxes import log_softmax, logsumexp, softmax
from jsparse.ops.shapes.diagonals import diagonal, diags
from jsparse.ops.shapes.joining import block_diag, concatenate, kron
from jsparse.ops.shapes.padding import pad
from jsparse.ops.shapes.reshaping import (
    broadcast_to,
    matrix_transpose,
    reshape,
    reverse_axes,
    transpose,
)

__all__ = [
    "At",
    "absolute",
    "add",
    "asformat",
    "assemble",
    "astype",
    "attention",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "block_diag",
    "broadcast_to",
    "compact",
    "compare",
    "concatenate",
    "conv",
    "count_entries",
    "diagonal",
    "diags",
    "divide",
    "einsum",
    "eliminate_zeros",
    "ell",
    "entries",
    "eye",
    "freeze",
    "from_coords",
    "getitem",
    "kron",
    "locate",
    "log_softmax",
    "logsumexp",
    "map_linear",
    "map_values",
    "matmul",
    "matrix_transpose",
    "maximum",
    "merge",
    "minimum",
    "multiply",
    "pad",
    "power",
    "random",
    "reduce",
    "reductions",
    "regrow",
    "reshape",
    "reverse_axes",
    "sddmm",
    "select",
    "slice",
    "softmax",
    "split_rows",
    "stack",
    "subtract",
    "sum_duplicates",
    "tensordot",
    "todense",
    "top_k",
    "transpose",
    "tril",
    "triu",
    "unfreeze",
    "validate",
    "with_values",
    "zeros",
]
