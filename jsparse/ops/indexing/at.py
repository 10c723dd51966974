"""`a.at[index]`: reading a part of an array, and copies with that part set or added to."""

from typing import Any

from jsparse.encoding import FormatLike
from jsparse.ops.indexing.getitem import getitem
from jsparse.ops.indexing.updating import update
from jsparse.storage import SparseArray


class At:
    """What `a.at` and `a.at[index]` give. An index is anything that `a[index]` takes."""

    def __init__(self, a: SparseArray, index: Any = ...) -> None:
        self._array, self._index = a, index

    def __getitem__(self, index: Any) -> "At":
        return At(self._array, index)

    def __iter__(self) -> Any:
        raise TypeError("a.at is not a sequence. Write a.at[index].get(), .set(x) or .add(x).")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a.at[index] has get, set and add, but no {name}. Combine get and set for the rest."
        )

    def get(self, *, format: FormatLike = None, capacity: int | None = None) -> Any:
        """`a[index]`, as in NumPy, with a choice of format and capacity.

        The result is dense if every sparse axis has an integer or an index array, unless the
        arrays cross as those of `np.ix_` do. Otherwise it is sparse, and never a view.

        Args:
            format: Makes the result sparse, in this format.
            capacity: The slots of a sparse result. Traced index arrays may repeat, so without it
                each pick gets room for a full row, and an error asks for it if that is vast.

        Raises:
            IndexError: If an index is out of range. For a traced one the error comes at run time.

        Example:
            >>> pick = jax.jit(lambda a, rows: a.at[rows].get(capacity=2))
            >>> print(pick(js.eye(3), jnp.array([2, 0])).todense())
            [[0. 0. 1.]
             [1. 0. 0.]]
        """
        return getitem(self._array, self._index, format=format, capacity=capacity)

    def set(
        self, values: Any, *, format: FormatLike = None, capacity: int | None = None
    ) -> SparseArray:
        """A copy in which `a[index]` is `values`. Of repeated indices the last counts.

        Dense `values` broadcast and are all stored, zeros too. Sparse ones replace the entries
        of that part by their own. The dtype stays that of `a`.

        Example:
            >>> print(js.eye(2).at[0, 1].set(5.0).todense())
            [[1. 5.]
             [0. 1.]]
        """
        return update("set", self._array, self._index, values, format, capacity)

    def add(
        self, values: Any, *, format: FormatLike = None, capacity: int | None = None
    ) -> SparseArray:
        """A copy with `values`, dense or sparse, added to `a[index]`, once for each repeat.

        Example:
            >>> print(js.eye(2).at[[0, 0], [1, 1]].add(2.0).todense())
            [[1. 4.]
             [0. 1.]]
        """
        return update("add", self._array, self._index, values, format, capacity)
