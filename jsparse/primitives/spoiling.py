"""NaN on a flag, at no cost while the flag is false.

A product with 1 or NaN is one more pass and one more buffer. A loop of one step or none runs in
place, but JAX cannot transpose it, so it is a primitive that is linear in the values.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jsparse.primitives.arrays import Array, where


def nan_if(flag: Array, values: Array) -> Array:
    """Floating `values`, NaN with their derivatives where `flag`, along the leading axes, holds."""
    return nan_if_p.bind(flag, values)


def _in_place(flag: Array, values: Array) -> Array:
    def step(state: Any) -> Any:
        return ~state[0], where(~flag, state[1], np.nan)

    return lax.while_loop(lambda state: state[0], step, (jnp.any(flag), values))[1]


def _batch(operands: Any, axes: Any) -> tuple[Array, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes) if axis is not None)
    flag, values = (
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands, axes)
    )
    return nan_if(flag, values), 0


def _transpose(cotangent: Any, flag: Array, _: Any) -> tuple[None, Array]:
    return None, None if isinstance(cotangent, ad.Zero) else nan_if(flag, cotangent)


nan_if_p = Primitive("jsparse_nan_if")
nan_if_p.def_impl(lambda flag, values: jnp.asarray(where(~flag, values, np.nan)))
nan_if_p.def_abstract_eval(lambda _, values: values)
ad.defjvp(nan_if_p, None, lambda tangent, flag, _: nan_if(flag, tangent))
ad.primitive_transposes[nan_if_p] = _transpose
batching.primitive_batchers[nan_if_p] = _batch
mlir.register_lowering(nan_if_p, mlir.lower_fun(_in_place, multiple_results=False))
