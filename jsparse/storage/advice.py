"""What to write instead of the spellings that other sparse libraries have."""

from typing import TYPE_CHECKING, Any, NoReturn

DENSIFY = (
    "Call a.todense() for a dense array, or a.map(f) to apply a function to the stored values."
)

_INSTEAD = {
    "nnz getnnz": "a.nse counts the stored entries",
    "count_nonzero": "Use js.eliminate_zeros(a).nse",
    "size": "a.nse counts the stored entries, and math.prod(a.shape) all elements",
    "toarray to_dense A numpy tolist item": "a.todense() gives the dense array",
    "data": "The values are a.values; a.with_values(v) replaces them",
    "indices col_indices": "Use a.coordinates, by level: a.coordinates[1] holds CSR's columns",
    "indptr crow_indices": "Use a.positions, by level: a.positions[1] holds CSR's row pointers",
    "row col coords nonzero": "a.entries() gives the coordinates, the values and a mask",
    "tocsr tocsc tocoo tobsr to_sparse_csr to_sparse_coo": "Convert with a.asformat, as in "
    "a.asformat('csr')",
    "format": "The format is a.encoding",
    "dot": "Write a @ b",
    "multiply": "Write a * b",
    "power": "Write a ** b",
    "copy": "Sparse arrays are immutable, so they need no copy",
    "coalesce sum_duplicates": "Use js.sum_duplicates(a)",
    "eliminate_zeros": "Use js.eliminate_zeros(a)",
    "flatten ravel": "Use a.reshape(-1)",
}
_BY_NAME = {name: advice for names, advice in _INSTEAD.items() for name in names.split()}


class _Advised(type):
    def __format__(cls, spec: str) -> str:
        """`jax.numpy` refuses an argument without calling it, but puts its class in the message."""
        hint = "for jax.numpy, use a.todense(), a.map(f) or js.sparsify(f)"
        return format(f"{cls!r} ({hint})", spec)


def _refused(what: str, advice: str) -> Any:
    def method(self: Any, *_: Any) -> NoReturn:
        raise TypeError(f"{what} is not defined for a sparse array. {advice}")

    return method


class Advice(metaclass=_Advised):
    """Refusals that say what to do."""

    __slots__ = ()

    __float__ = __int__ = __complex__ = _refused(
        "Conversion to a Python number", "Index one element, reduce it, or call a.todense()."
    )
    __invert__ = _refused("~", DENSIFY)
    __floordiv__, __mod__ = _refused("//", DENSIFY), _refused("%", DENSIFY)
    __round__ = _refused("round", DENSIFY)

    if not TYPE_CHECKING:  # A type checker would accept every attribute.

        def __getattr__(self, name: str) -> Any:
            if name in _BY_NAME:
                raise AttributeError(f"A SparseArray has no {name!r}. {_BY_NAME[name]}.")
            return object.__getattribute__(self, name)
