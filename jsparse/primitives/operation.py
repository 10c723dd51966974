"""What all our primitives share: batching, sharding, and the choice between the lowerings.

An operation is written for one batch member. `vmap` only records, in the parameter `mapped`,
which operands gained a leading axis; so a shared pattern is never copied, and a kernel gets
all members in one call.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jsparse.core import internals, sharding
from jsparse.core.arrays import Array, on_host
from jsparse.core.settings import acting_platform, is_cpu, kernel_setting
from jsparse.primitives.site import Site

Mapped: TypeAlias = tuple[tuple[bool, ...], ...]  # By batch axis, outermost first; by operand.
Member: TypeAlias = Callable[..., Sequence[Array]]
Results: TypeAlias = Sequence[Array]

# Below this much work, "auto" neither waits for a kernel to compile nor would gain much from one.
SMALL_TRACED = 4096
SMALL_ON_HOST = 32768


class Lowering(NamedTuple):
    """A back end's way to compute one member's results.

    Attributes:
        run: Takes what `portable` takes. It may return None, and so leave the call to that.
        work: Of the operands' shapes and dtypes and the parameters: roughly how many steps the
            member takes, or 0 if no kernel suits them.
    """

    run: Callable[..., Results | None]
    work: Callable[..., int]


class Operation:
    """A primitive over one member's arrays. Subclasses give its definition and any derivative.

    Calling it with NumPy arrays alone runs it at once, with no XLA compilation.
    """

    def __init__(self, name: str) -> None:
        self.primitive = primitive = Primitive(f"jsparse_{name}")
        primitive.multiple_results = True
        primitive.def_impl(lambda *operands, **params: _eager(primitive, **params)(*operands))
        primitive.def_abstract_eval(self._abstract_eval)
        batching.primitive_batchers[primitive] = self.batch
        ad.primitive_jvps[primitive] = self.jvp
        mlir.register_lowering(primitive, functools.partial(self._lower, platform="other"))
        mlir.register_lowering(primitive, functools.partial(self._lower, platform="cpu"), "cpu")
        self._lowerings: dict[str, Lowering] = {}

    def register(self, platform: str, lowering: Lowering) -> None:
        """Adds a back end's lowering. That of "cpu" is also called with large NumPy arrays.

        It is used for indices of 32 bits at most, where the operands lie on one device.
        """
        self._lowerings[platform] = lowering
        rule = functools.partial(self._lower, platform=platform)
        mlir.register_lowering(self.primitive, rule, platform)

    # What subclasses define. `params` are static.

    def portable(self, site: Site, *operands: Any, **params: Any) -> Results:
        """The definition, in `jax.lax`."""
        raise TypeError(f"{self.primitive} has no definition")

    def results(self, *operands: Any, **params: Any) -> Sequence[Any]:
        """The shapes and dtypes of one member's results."""
        return _traced_results(self, operands, **params)

    def result_spec(self, specs: Sequence[tuple], **params: Any) -> tuple:
        """Which explicit mesh axes a member's result is sharded over, given the operands'."""
        return ()

    def jvp(self, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        """Structure is integer work: by default, results have no derivative."""
        results = self.bind(*primals, **params)
        return results, [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results]

    # Calling.

    def __call__(self, *operands: Array, **params: Any) -> Sequence[Array]:
        choice = kernel_setting.value
        if not on_host(*operands):
            return self.bind(*operands, mapped=(), kernels=choice, **params)
        site, lowering = Site(), self._chosen("cpu", choice, SMALL_ON_HOST, operands, params)
        found = lowering.run(site, *operands, **params) if lowering else None
        return found or self.portable(site, *operands, **params)

    def _chosen(
        self, platform: str, choice: str, least: float, operands: Sequence[Any], params: dict
    ) -> Lowering | None:
        """The platform's lowering, if it suits the operands and they give it the `least` work."""
        lowering = self._lowerings.get(platform)
        if not lowering or choice == "portable" or any(x.dtype == np.int64 for x in operands):
            return None
        work = lowering.work(*operands, **params)
        return lowering if work and (choice == "native" or work >= least) else None

    def bind(self, *operands: Array, **params: Any) -> Sequence[Array]:
        """Binds the primitive itself, to operands that may have batch axes."""
        return self.primitive.bind(*sharding.vary_alike(operands), **params)

    def batch(self, operands: Any, axes: Any, *, mapped: Mapped, **params: Any) -> tuple[Any, Any]:
        """The batching rule: each batched operand gains a leading axis."""
        operands = [x if a is None else jnp.moveaxis(x, a, 0) for x, a in zip(operands, axes)]
        mapped = (tuple(axis is not None for axis in axes), *mapped)
        results = self.bind(*operands, mapped=mapped, **params)
        return results, [0] * len(results)

    def _abstract_eval(self, *avals: Any, mapped: Mapped, kernels: str, **params: Any) -> list[Any]:
        batch, members = split_axes([x.shape for x in avals], mapped)
        shapes = tuple(jax.ShapeDtypeStruct(s, x.dtype) for s, x in zip(members, avals))
        batch_spec, specs = split_axes([sharding.spec_of(x) for x in avals], mapped)
        spec = batch_spec + self.result_spec(specs, **params)
        return [
            sharding.result_aval(avals, batch + x.shape, x.dtype, spec)
            for x in self.results(*shapes, **params)
        ]

    def _lower(
        self, ctx: Any, *values: Any, platform: str, mapped: Mapped, kernels: str, **params: Any
    ) -> Any:
        batch, members = split_axes([x.shape for x in ctx.avals_in], mapped)
        shapes = [jax.ShapeDtypeStruct(s, x.dtype) for s, x in zip(members, ctx.avals_in)]
        static = all(isinstance(n, int) for x in ctx.avals_in for n in x.shape)
        site, lowering = Site(is_cpu(platform), math.prod(batch) if static else 1), None
        if site.members and internals.client_for(ctx, platform) and internals.runs_here_alone(ctx):
            least = SMALL_TRACED / site.members
            lowering = self._chosen(acting_platform(platform), kernels, least, shapes, params)

        def member(*operands: Array) -> Results:
            found = lowering.run(site, *operands, **params) if lowering else None
            return found or self.portable(site, *(_opaque(x, site) for x in operands), **params)

        def lowered(*operands: Array) -> Sequence[Array]:
            with kernel_setting(kernels):
                return over_members(member, mapped)(*operands)

        return sharding.lower(lowered, ctx, values)


class Composite(Operation):
    """An operation that is defined by others and by gathers, and has that definition's derivative.

    So it is right to any order. The last `n_values` operands are values, and the rest structure.
    """

    n_values = 1

    def __call__(self, *operands: Array, **params: Any) -> Sequence[Array]:
        structure = operands[: -self.n_values]
        if on_host(*structure) and not on_host(*operands):  # Keep the structure concrete.
            return self.portable(Site(), *operands, **params)
        return super().__call__(*operands, **params)

    def _definition(self, *operands: Array, mapped: Mapped, kernels: str, **params: Any) -> Results:
        with kernel_setting(kernels):
            return over_members(functools.partial(self.portable, Site(), **params), mapped)(
                *operands
            )

    def jvp(self, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        # A change of zero is left out: times a stored infinity, it would be NaN.
        moving = [k for k, t in enumerate(tangents) if not is_zero(t)]

        def definition(*values: Array) -> Results:
            operands = dict(enumerate(primals)) | dict(zip(moving, values))
            return self._definition(*operands.values(), **params)

        values, changes = ([x[k] for k in moving] for x in (primals, tangents))
        results, slopes = jax.jvp(definition, values, changes)
        return list(results), [
            ad.Zero(jax.typeof(x).to_tangent_aval()) if is_zero(t) else t
            for x, t in zip(results, slopes)
        ]


class Fused(Composite):
    """A composite whose kernel makes a pattern and its values in one pass, which is faster.

    For a transpose, as for a derivative, it is replaced by its definition, in which the pattern
    does not depend on the values.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        internals.split_when_partly_known(self.primitive, self._definition)


def is_zero(tangent: Any) -> bool:
    """Whether a tangent is known to be zero while tracing, as an integer's always is."""
    return isinstance(tangent, ad.Zero) or tangent.dtype == jax.dtypes.float0


def split_axes(shapes: Sequence[tuple], mapped: Mapped) -> tuple[tuple, list[tuple]]:
    """Parts something given by operand and axis into the batch's and each member's."""
    batch, members = [], list(shapes)
    for level in mapped:
        found = [shape[0] for shape, has in zip(members, level) if has]
        batch.append(next((x for x in found if x is not None), None))
        members = [shape[1:] if has else shape for shape, has in zip(members, level)]
    return tuple(batch), members


def over_members(member: Member, mapped: Mapped) -> Member:
    """`member` mapped over the batch axes."""

    def listed(*operands: Array) -> list[Array]:
        return list(member(*operands))

    function: Member = listed
    for level in reversed(mapped):
        function = jax.vmap(function, in_axes=tuple(0 if has else None for has in level))
    return function


def _opaque(x: Array, site: Site) -> Array:
    """Keeps XLA from folding index arithmetic on a frozen pattern, which it does slowly."""
    # A constant has no symbolic size.
    is_large = isinstance(x.size, int) and x.size * site.members > SMALL_TRACED
    return lax.optimization_barrier(x) if x.dtype.kind == "i" and is_large else x


@functools.lru_cache(maxsize=1024)
def _traced_results(operation: Operation, shapes: tuple, /, **params: Any) -> Sequence[Any]:
    with sharding.automatic():
        return jax.eval_shape(functools.partial(operation.portable, Site(), **params), *shapes)


@functools.lru_cache(maxsize=1024)
def _eager(primitive: Primitive, **params: Any) -> Callable[..., Any]:
    compiled = jax.jit(functools.partial(primitive.bind, **params))

    def run(*operands: Array) -> Any:
        with jax.disable_jit(False):
            return compiled(*operands)

    return run
