"""The operations, one file per family."""

from jsparse.ops import reductions
from jsparse.ops.assembly import assemble
from jsparse.ops.attending import attention
from jsparse.ops.construct import ell, eye, from_coords, zeros
from jsparse.ops.conversion import asformat, astype, compact, sum_duplicates, todense, validate
from jsparse.ops.convolution import conv
from jsparse.ops.diagonals import diagonal, diags
from jsparse.ops.einsums import einsum, tensordot
from jsparse.ops.elementwise import (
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
from jsparse.ops.freezing import freeze, unfreeze
from jsparse.ops.indexing import getitem
from jsparse.ops.inspection import count_entries, entries, locate
from jsparse.ops.joining import block_diag, concatenate, kron
from jsparse.ops.mapping import map_linear, map_values, with_values
from jsparse.ops.merging import merge
from jsparse.ops.padding import pad
from jsparse.ops.partition import split_rows
from jsparse.ops.products import matmul, sddmm
from jsparse.ops.pruning import top_k
from jsparse.ops.randomness import random
from jsparse.ops.reductions import reduce
from jsparse.ops.regrowth import regrow
from jsparse.ops.reshaping import broadcast_to, matrix_transpose, reshape, reverse_axes, transpose
from jsparse.ops.selection import eliminate_zeros, select, tril, triu
from jsparse.ops.softmaxes import log_softmax, logsumexp, softmax
from jsparse.ops.stacking import stack
from jsparse.ops.updating import At
from jsparse.ops.views import slice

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
