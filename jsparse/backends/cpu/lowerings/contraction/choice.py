"""The contraction through CPU kernels: which kernel a spec needs, and its operands for that."""

import functools
import itertools
from collections.abc import Sequence

import jax.numpy as jnp

from jsparse.backends.cpu import runtime
from jsparse.backends.cpu.lowerings.contraction import blocks, structured
from jsparse.backends.cpu.lowerings.contraction.rows import LONGEST, Operands, RowKernels
from jsparse.backends.cpu.lowerings.registry import lowers
from jsparse.core.arrays import Array
from jsparse.primitives.contraction import portable
from jsparse.primitives.contraction.primitive import contract_op, float_work, parted
from jsparse.primitives.contraction.spec import ENTRY, Spec, without_groups
from jsparse.primitives.contraction.widths import by_parts, widths_of
from jsparse.primitives.operation import Results
from jsparse.primitives.site import Site

REUSE = 16  # Rows that are used this often each are worth padding to whole vectors.


@lowers(contract_op, work=float_work)
def _lowering(site: Site, *operands: Array, spec: Spec) -> Results:
    return [_by_kernels(site, spec, *parted(operands, spec))]


def _by_kernels(
    site: Site, spec: Spec, positions: Array, keys: Sequence[Array], operands: Sequence[Array]
) -> Array:
    """One member's result; by `jax.lax` where no kernel fits."""
    if jnp.iscomplexobj(operands[0]):
        return by_parts(functools.partial(_by_kernels, site, spec, positions, keys), operands)
    if structured.suits(spec):
        return structured.contract(site, spec, positions, keys[0], operands)
    spec, keys = without_groups(spec, positions, keys)
    widths = widths_of(spec, [x.shape for x in operands])
    if widths is None or (spec.out.access == ENTRY and widths.is_row[-1]):
        other = blocks if blocks.suits(spec) else portable
        return other.contract(site, spec, positions, keys, operands)

    width, is_row = widths.width, widths.is_row
    if not is_row[-1] and width > LONGEST:
        return portable.contract(site, spec, positions, keys, operands)
    lengths = [len(x) for x in operands] + [spec.out_shape[0]]
    padded = width
    if REUSE * sum(itertools.compress(lengths, is_row)) <= 2 * spec.slots:
        padded = runtime.whole_vectors(width, operands[0].dtype)
    rows: Operands = []
    scalars: Operands = []
    for x, term, row in zip(operands, spec.operands, is_row):
        x = widths.arranged(x, term)
        x = jnp.pad(x, [(0, 0), (0, 0), (0, padded - width)]) if row else x
        (rows if row else scalars).append((x, term.access))

    call = RowKernels(site, spec, positions, keys, operands[0].dtype, widths.heads, padded)
    weights = call.weights(scalars)
    if not is_row[-1]:
        weights, rows, call = call.sample(weights, rows), [], call._replace(width=1)
    if spec.out.access == ENTRY:
        result = weights.T
    else:
        result = call.add_up(weights, rows, spec.out.access, spec.out_shape[0])[..., :width]
    return widths.restored(result, spec.out)
