"""The rows, by name. A family is a module with a list `ROWS`."""

from . import blocks, messages, products, spmv, structure, tensors, training

FAMILIES = (products, spmv, structure, blocks, tensors, messages, training)
ROWS = {row.name: row for family in FAMILIES for row in family.ROWS}
