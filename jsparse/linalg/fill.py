"""What a sparse LU would cost, estimated from the pattern before anything is allocated.

The graph is halved again and again. The nodes that separate two halves end as a dense block of the
factors, so a separator of `s` nodes costs some `s**2` entries and `s**3` work.
"""

import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np

ALWAYS_AFFORDABLE = 2000  # The size up to which even dense factors are cheap.
# Budgets of work: about a second's, and a few minutes'.
QUICK, BEARABLE = 1e8, 1e10
WORK_OF_ITERATING = 1000  # For each entry. Factors that cost less are within any budget.
ENTRIES_PER_SQUARE = 24  # SuperLU's, for each `s**2`, as seen on grids of two and three dimensions.
PEELINGS = 20


def affordable(matrix: Any, budget: float) -> bool:
    """Whether SciPy's CSR `matrix` has factors that fit in half the memory and in `budget`."""
    most_work = max(budget, WORK_OF_ITERATING * matrix.nnz)
    most_entries = memory() / 2 / (matrix.dtype.itemsize + 4)
    graph, entries, work = _core(matrix), 2.0 * matrix.nnz, 0.0
    while entries <= most_entries and work <= most_work:
        if not graph.nnz:
            return True
        graph = _banded(graph)
        widths = _widths(graph)
        if entries + 4 * widths.sum() <= most_entries and work + widths @ widths / 30 <= most_work:
            return True  # What is left is cheap even as a band.
        graph, sizes = _halved(graph)
        entries, work = entries + ENTRIES_PER_SQUARE * sizes @ sizes, work + (sizes**3).sum()
    return False


def memory() -> float:
    """The bytes that this process may use, or a modest guess where the system does not say."""
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in "memory.max", "memory/memory.limit_in_bytes":
        with contextlib.suppress(ValueError, OSError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits, default=8 * 2**30)


def _core(matrix: Any) -> Any:
    """The undirected graph without its few hubs and its leaves, which cause next to no fill."""
    from scipy import sparse

    graph = matrix.astype(bool)
    graph = sparse.triu(graph + graph.T, 1, "csr")
    graph = graph + graph.T
    hubs = np.diff(graph.indptr) > 10 * np.sqrt(graph.shape[0])
    if 0 < hubs.sum() <= ALWAYS_AFFORDABLE // 10:
        graph = _among(graph, ~hubs)
    for _ in range(PEELINGS):
        inner = np.diff(graph.indptr) > 1
        if not graph.nnz or inner.mean() > 0.95:
            break
        graph = _among(graph, inner)
    return graph


def _banded(graph: Any) -> Any:
    """The graph in breadth-first order, each component by itself."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    return _among(graph, reverse_cuthill_mckee(graph, symmetric_mode=True))


def _widths(graph: Any) -> np.ndarray:
    """How far back each node's first neighbour lies."""
    nodes = np.flatnonzero(np.diff(graph.indptr))
    first = np.minimum.reduceat(graph.indices, graph.indptr[nodes])
    return np.maximum(nodes - first, 0).astype(float)


def _halved(graph: Any) -> tuple[Any, np.ndarray]:
    """A banded graph without a separator in the middle of each component, and their sizes."""
    from scipy.sparse.csgraph import connected_components

    _, labels = connected_components(graph, directed=False)
    nodes, edges = np.arange(len(labels)), graph.tocoo()
    late = nodes > (np.bincount(labels, nodes) / np.bincount(labels))[labels]
    separates = np.zeros(len(labels), bool)
    separates[edges.row[late[edges.row] & ~late[edges.col]]] = True
    return _among(graph, ~separates), np.bincount(labels, separates)


def _among(graph: Any, nodes: np.ndarray) -> Any:
    return graph[nodes][:, nodes]
