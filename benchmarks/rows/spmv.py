"""SpMV inside a loop, as solvers use it. Times are per product."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

import jsparse as js

from ..case import Call, Case, Row
from ..data import Inputs, dense
from ..libraries import mkl, others, pytorch, xla

STEPS = 20


def compiled_loop(a: Any, x: jax.Array) -> jax.Array:
    """Each product feeds one element of the next operand, so none can be hoisted or dropped."""

    def step(_: jax.Array, carry: tuple) -> tuple:
        x, y = carry
        x = x.at[0].add(1e-30 * y[0])
        return x, a @ x

    return jax.lax.fori_loop(0, STEPS, step, (x, jnp.zeros(a.shape[0], x.dtype)))[1]


def torch_loop(t: Any, a: Any, x: Any) -> Any:
    y = x.new_zeros(a.shape[0])  # One result for the whole loop, as XLA's has.
    for _ in range(STEPS):
        t.addmv(y, a, x, beta=0, out=y)
    return y


def scipy_loop(a: Any, x: Any) -> Any:
    for _ in range(STEPS):
        y = a @ x
    return y


def spmv(inputs: Inputs, frozen: bool = False) -> Iterator[Case]:
    looped = partial(xla.jitted, compiled_loop, operations=STEPS)
    for name, a in inputs.matrices.items():
        x = dense(a.shape[1])
        contestants = {
            "ours": lambda: looped(js.freeze(xla.ours(a)) if frozen else xla.ours(a), x),
            "mkl": lambda: mkl.spmv(a, x, STEPS),
            "torch": lambda: pytorch.call(torch_loop, a, x, operations=STEPS),
            "replay": lambda: pytorch.replayed(pytorch.call(torch_loop, a, x, operations=STEPS)),
            "scipy": lambda: Call(lambda: scipy_loop(a, x), operations=STEPS),
            "bcsr": lambda: looped(xla.bcsr(a), x),
            "bcoo": lambda: looped(xla.bcoo(a), x),
            "cupy": lambda: others.cupy(a, x, STEPS),
        }
        yield Case(name, lambda: a @ x, contestants)


ROWS = [
    Row("spmv", spmv, ("mkl", "torch", "scipy"), 1, gpu_target=1.2),
    Row("spmv_frozen", partial(spmv, frozen=True), ("mkl", "torch", "scipy"), 1.5),
]
