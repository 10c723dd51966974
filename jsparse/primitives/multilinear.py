"""The derivatives of an operation that is linear in each of its floating operands."""

import functools
import operator
from typing import Any

import jax
from jax.interpreters import ad

from jsparse.core.sharding import like_operand
from jsparse.primitives.operation import Mapped, Operation, is_zero


class Multilinear(Operation):
    """An operation with one result, whose transpose swaps that result with an operand.

    It is therefore closed under differentiation, to any order.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        ad.primitive_transposes[self.primitive] = self.transpose

    def swapped(self, k: int, shape: tuple[int, ...], **params: Any) -> dict[str, Any]:
        """The parameters that swap the result and operand `k` (from the end), of this shape."""
        return params

    def jvp(self, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        results = self.bind(*primals, **params)
        slopes = [
            self.bind(*primals[:k], tangent, *primals[k + 1 :], **params)[0]
            for k, tangent in enumerate(tangents)
            if not is_zero(tangent)
        ]
        if not slopes:
            return results, [ad.Zero(jax.typeof(results[0]).to_tangent_aval())]
        return results, [functools.reduce(operator.add, slopes)]

    def transpose(
        self, cotangents: Any, *operands: Any, mapped: Mapped, kernels: str, **params: Any
    ) -> Any:
        """The transpose rule. An operand that members share gets the sum of their cotangents."""
        k = next(k for k, x in enumerate(operands) if ad.is_undefined_primal(x))
        aval, result = operands[k].aval, [None] * len(operands)
        if isinstance(cotangents[0], ad.Zero):
            return result
        own = tuple(level[k] for level in mapped)
        (gradient,) = self.bind(
            *operands[:k],
            cotangents[0],
            *operands[k + 1 :],
            mapped=tuple((*level[:k], True, *level[k + 1 :]) for level in mapped),
            kernels=kernels,
            **self.swapped(k - len(operands), aval.shape[sum(own) :], **params),
        )
        shared = tuple(axis for axis, has in enumerate(own) if not has)
        result[k] = like_operand(gradient.sum(shared) if shared else gradient, aval)
        return result


class Trilinear(Multilinear):
    """Over triples of places in three arrays: the product of two, summed onto the third.

    The parameter `roles` says which array the last two operands and the result each are.
    """

    def swapped(self, k: int, shape: tuple[int, ...], **params: Any) -> dict[str, Any]:
        roles = list(params["roles"])
        roles[k - 1], roles[2] = roles[2], roles[k - 1]
        return params | {"roles": tuple(roles)}
