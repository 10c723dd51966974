"""The contraction through CPU kernels: which kernel a spec needs, and its operands laid out for it.

Feature labels that every term has are heads. If the same terms have all the other labels, those
terms are rows of one width and the rest are scalars. Otherwise it may be a product of blocks.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from jsparse import cpu
from jsparse.primitives.arrays import Array
from jsparse.primitives.contraction import blocks, portable, structured
from jsparse.primitives.contraction.rows import LONGEST, Operands, Rows
from jsparse.primitives.contraction.spec import ENTRY, Spec, aligned, without_groups

REUSE = 16  # Rows that are used this often each are worth padding to whole vectors.


def contract(
    site: cpu.Site, spec: Spec, positions: Array, keys: Sequence[Array], operands: Sequence[Array]
) -> Array:
    """One member's result; by `jax.lax` where no kernel fits."""
    if jnp.iscomplexobj(operands[0]):
        return _by_parts(functools.partial(contract, site, spec, positions, keys), operands)
    if structured.suits(spec):
        return structured.contract(site, spec, positions, keys[0], operands)
    spec, keys = without_groups(spec, positions, keys)
    terms = (*spec.operands, spec.out)
    sizes = spec.feature_sizes([x.shape for x in operands])
    owners = {label: tuple(label in term.labels for term in terms) for label in sizes}
    heads = [label for label in sizes if all(owners[label])]
    columns = [label for label in sizes if label not in heads]
    if not columns:
        heads, columns = [], heads
    is_row = owners[columns[0]] if columns else tuple(term.access != ENTRY for term in terms)
    if any(owners[label] != is_row for label in columns) or (
        spec.out.access == ENTRY and is_row[-1]
    ):
        other = blocks if blocks.suits(spec) else portable
        return other.contract(site, spec, positions, keys, operands)

    n_heads, width = (math.prod(sizes[label] for label in group) for group in (heads, columns))
    if not is_row[-1] and width > LONGEST:
        return portable.contract(site, spec, positions, keys, operands)
    lengths = [len(x) for x in operands] + [spec.out_shape[0]]
    padded = width
    if REUSE * sum(itertools.compress(lengths, is_row)) <= 2 * spec.slots:
        padded = cpu.whole_vectors(width, operands[0].dtype)
    rows: Operands = []
    scalars: Operands = []
    for x, term, row in zip(operands, terms, is_row):
        x = aligned(x, term.labels, heads + columns).reshape(len(x), n_heads, -1)
        x = jnp.pad(x, [(0, 0), (0, 0), (0, padded - width)]) if row else x
        (rows if row else scalars).append((x, term.access))

    call = Rows(site, spec, positions, keys, operands[0].dtype, n_heads, padded)
    weights = call.weights(scalars)
    if not is_row[-1]:
        weights, rows, call = call.sample(weights, rows), [], call._replace(width=1)
    if spec.out.access == ENTRY:
        result = weights.T
    else:
        result = call.add_up(weights, rows, spec.out.access, spec.out_shape[0])[..., :width]
    order = [label for label in heads + columns if label in spec.out.labels]
    return aligned(
        result.reshape(len(result), *(sizes[label] for label in order)), order, spec.out.labels
    )


def _by_parts(real: Any, operands: Sequence[Array]) -> Array:
    """A complex product as the real products of the operands' parts."""
    sums: list[list[Array]] = [[], []]
    for parts in itertools.product((0, 1), repeat=len(operands)):
        term = real([x.imag if part else x.real for x, part in zip(operands, parts)])
        sums[sum(parts) % 2].append(-term if sum(parts) % 4 > 1 else term)
    return lax.complex(*(functools.reduce(operator.add, terms) for terms in sums))
