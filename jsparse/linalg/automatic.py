"""The default method: direct where the host is at hand and the factors are affordable.

Whether a traced program runs on one CPU is known only when it is lowered. So the whole solve is
one primitive, whose lowering makes the choice.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core import internals
from jsparse.core.arrays import Array, namespace
from jsparse.core.settings import is_cpu
from jsparse.linalg import direct, fill, iterative
from jsparse.linalg.loops import chosen, redone_if
from jsparse.primitives.guard import Faults
from jsparse.primitives.operation import Operation, Results
from jsparse.primitives.site import Site
from jsparse.storage import SparseArray
from jsparse.storage.members import is_host_data

DECLINED = np.int32(direct.Status.DECLINED)


def solve(transposed: bool, a: SparseArray, b: Array, faults: Faults) -> Array:
    """The checked solution for each column of `b`, with `a` or its transpose."""
    if is_host_data(a, b):
        x, status, missed = _on_host(transposed, a, b)
    else:
        leaves, structure = jax.tree.flatten(a)
        operands = map(jnp.asarray, (b, *leaves))
        x, status, missed = _solve(*operands, structure=structure, transposed=transposed)
    direct.check(status, b.dtype, faults)
    iterative.check("auto", missed, faults)
    faults.check(
        ~namespace(x).isfinite(x).all(),
        f"the solution is not finite. Either b holds NaN or inf, or x is too large for {b.dtype}.",
    )
    return x


def _iterated(transposed: bool, a: SparseArray, b: Array) -> tuple[Array, Array, Array]:
    x, missed = iterative.attempt(iterative.Settings(), transposed, a, b)
    return x, DECLINED, missed


def _on_host(transposed: bool, a: SparseArray, b: Array) -> tuple[Array, Array, Array]:
    """Factors if that is quick. Else iterates, and if that fails, factors at a higher price."""
    met = np.zeros((), b.real.dtype)
    if len(b) <= fill.ALWAYS_AFFORDABLE:
        return *direct.attempt(transposed, a, b), met
    first = *direct.attempt(transposed, a, b, fill.QUICK), met
    declined = first[1] == DECLINED

    # Under vmap every branch runs, so members that are done are given nothing to do.
    def iterate() -> tuple:
        return _iterated(transposed, a, jnp.where(declined, b, 0))

    def factor() -> tuple:
        x, status = direct.attempt(transposed, a, b, failed * np.float32(fill.BEARABLE))
        return chosen(status == DECLINED, second, (x, status, met))

    second = redone_if(declined, iterate, first)
    failed = second[2] != 0
    return redone_if(failed, factor, second)


class _Solve(Operation):
    def portable(
        self, site: Site, b: Array, *leaves: Array, structure: Any, transposed: bool, at_hand: bool
    ) -> Results:
        route = _on_host if at_hand else _iterated
        with jax.default_matmul_precision("highest"):
            results = route(transposed, structure.unflatten(leaves), b)
        return [jnp.asarray(x) for x in results]

    def results(self, *operands: Any, **params: Any) -> Sequence[Any]:
        b = operands[0]
        return b, *(jax.ShapeDtypeStruct((), t) for t in (np.int32, jnp.finfo(b.dtype).dtype))

    def _lower(self, ctx: Any, *values: Any, platform: str, **params: Any) -> Any:
        at_hand = is_cpu(platform) and internals.runs_here_alone(ctx)
        return super()._lower(ctx, *values, platform=platform, at_hand=at_hand, **params)


_solve = _Solve("solve")
