"""The array's operators and methods: one-line calls into the layers above."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax

import jsparse as js
from jsparse.encoding import FormatLike
from jsparse.storage.advice import DENSIFY, Advice

if TYPE_CHECKING:
    from jsparse.storage.array import SparseArray

Axes = int | Sequence[int] | None

_REDUCTION_OPTIONS = {"dtype", "out", "keepdims", "stored", "format", "capacity"}


def _binary(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        function = getattr(js.ops, name)
        return function(other, self) if reflected else function(self, other)

    return method


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: js.ops.compare(compare, self, other)


def _reduction(name: str, summary: str) -> Callable[..., Any]:
    def method(self: Any, axis: Axes = None, *args: Any, **options: Any) -> Any:
        if unknown := sorted(options.keys() - _REDUCTION_OPTIONS):
            raise TypeError(
                f"{name} takes axis, keepdims, stored, format and capacity, but got {unknown[0]}=."
            )
        return getattr(js.ops.reductions, name)(self, axis, *args, **options)

    method.__name__ = name
    method.__doc__ = (
        f"{summary} over `axis`, as in NumPy. Takes `keepdims=`, and `format=` and `capacity=` for "
        "a sparse result. Implicit zeros take part unless `stored=True`."
    )
    return method


class Methods(Advice):
    """The operators and methods of `SparseArray`."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy then defers to our reflected operators.
    __hash__ = None  # type: ignore[assignment]

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __pow__, __rpow__ = _binary("power"), _binary("power", True)
    __and__, __rand__ = _binary("bitwise_and"), _binary("bitwise_and", True)
    __or__, __ror__ = _binary("bitwise_or"), _binary("bitwise_or", True)
    __xor__, __rxor__ = _binary("bitwise_xor"), _binary("bitwise_xor", True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", True)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)

    sum = _reduction("sum", "The sum")
    mean = _reduction("mean", "The mean")
    prod = _reduction("prod", "The product")
    max = _reduction("max", "The maximum")
    min = _reduction("min", "The minimum")
    any = _reduction("any", "Whether any element is true")
    all = _reduction("all", "Whether all elements are true")
    argmax = _reduction("argmax", "The index of the first maximum")
    argmin = _reduction("argmin", "The index of the first minimum")

    def __neg__(self: Any) -> SparseArray:
        return js.ops.map_linear(operator.neg, self)

    def __pos__(self: Any) -> SparseArray:
        return self

    def __abs__(self: Any) -> SparseArray:
        return js.ops.absolute(self)

    def __getitem__(self: Any, index: Any) -> Any:
        return js.ops.getitem(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError("Sparse arrays are immutable. Write a = a.at[index].set(value).")

    def __iter__(self: Any) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        raise ValueError("The truth of a sparse array is ambiguous. Use a.any(), a.all() or a.nse.")

    def __array__(self, *args: Any, **options: Any) -> Any:
        raise TypeError(f"A sparse array is not densified implicitly. {DENSIFY}")

    def __repr__(self: Any) -> str:
        return js.display.summary(self)

    def _repr_html_(self: Any) -> str | None:
        return js.display.html(self)

    @property
    def nse(self: Any) -> jax.Array:
        """The number of stored entries: an integer array of the batch shape."""
        return js.ops.count_entries(self)

    @property
    def T(self: Any) -> SparseArray:
        """The axes reversed, at no cost: CSR becomes CSC. A batch has `mT` instead."""
        return js.ops.reverse_axes(self)

    @property
    def mT(self: Any) -> SparseArray:
        """The last two axes swapped."""
        return js.ops.matrix_transpose(self)

    @property
    def real(self: Any) -> SparseArray:
        """The real part."""
        return js.ops.map_linear(jax.numpy.real, self)

    @property
    def imag(self: Any) -> SparseArray:
        """The imaginary part."""
        return js.ops.map_linear(jax.numpy.imag, self)

    @property
    def at(self: Any) -> Any:
        """`a.at[index].get()`, `.set(values)` and `.add(values)`; the last two may add entries."""
        return js.ops.At(self)

    def conj(self: Any) -> SparseArray:
        """The complex conjugate."""
        return js.ops.map_linear(jax.numpy.conj, self)

    def entries(self: Any) -> tuple[tuple[jax.Array, ...], jax.Array, jax.Array]:
        """`(coords, values, mask)`: coordinates for each axis after the batch axes, and a mask.

        Both broadcast to the values. Where the mask is false, coordinates and values are 0.
        """
        return js.ops.entries(self)

    def locate(self: Any, coords: Sequence[Any]) -> tuple[jax.Array, jax.Array]:
        """`(slots, found)` for one coordinate array per sparse axis.

        What is not found gets the slot `capacity`, which `values.at[slots]` drops.
        """
        return js.ops.locate(self, coords)

    def with_values(self: Any, values: Any) -> SparseArray:
        """The same pattern with new values. Extra trailing axes become feature levels."""
        return js.ops.with_values(self, values)

    def map(self: Any, f: Callable[..., Any], *others: Any) -> SparseArray:
        """`f` of the stored values, and of `others` broadcast and sampled at the pattern.

        `f` gets one member's values with the slots along the first axis, must treat each slot on
        its own, and may change the feature width. Padding reaches neither result nor gradient;
        under `jit`, an `f` that is seen to sum or sort all slots is refused if there is any.
        """
        return js.ops.map_values(self, f, *others)

    def todense(self: Any) -> jax.Array:
        """The dense array."""
        return js.ops.todense(self)

    def asformat(
        self: Any, format: FormatLike, capacity: int | None = None, **levels: int | None
    ) -> SparseArray:
        """The array in another format. Takes `n_batch=` and `n_dense=`, by default its own."""
        return js.ops.asformat(self, format, capacity=capacity, **levels)

    def astype(self: Any, dtype: Any) -> SparseArray:
        """The values cast to `dtype`."""
        return js.ops.astype(self, dtype)

    def to_scipy(self: Any) -> Any:
        """A SciPy sparse array, in the same format where SciPy has it."""
        return js.interop.to_scipy(self)

    def to_bcoo(self: Any) -> Any:
        """A `jax.experimental.sparse.BCOO` with the same batch and feature axes."""
        return js.interop.to_bcoo(self)

    def validate(self: Any) -> None:
        """Raises `ValueError` naming the first broken invariant, if there is one."""
        js.ops.validate(self)

    def transpose(self: Any, *axes: Any, **options: Any) -> SparseArray:
        """The axes permuted, as in NumPy."""
        return js.ops.transpose(self, axes[0] if len(axes) == 1 else axes or None, **options)

    def reshape(self: Any, *shape: Any, **options: Any) -> SparseArray:
        """The same elements in another shape, as in NumPy."""
        return js.ops.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def diagonal(self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, **options: Any) -> Any:
        """A diagonal, as in NumPy."""
        return js.ops.diagonal(self, offset, axis1, axis2, **options)
