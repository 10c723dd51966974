"""Patterns that resemble real data. Their entries grow in proportion to `scale`."""

import numpy as np
import scipy.sparse as sp


def _pattern(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    return sp.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _skewed(rng: np.random.Generator, size: int, count: int) -> np.ndarray:
    """Coordinates whose frequencies follow a power law, with the hubs scattered."""
    return rng.permutation(size)[(size * rng.random(count) ** 2.5).astype(int)]


def banded(scale: float) -> sp.csr_array:
    """Finite elements: a 27-point stencil with three unknowns per node."""
    sides = max(2, int(40 * scale)), 8, 8
    x, y, z = (sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(n, n)) for n in sides)
    return sp.kron(sp.kron(sp.kron(x, y, "csr"), z, "csr"), np.ones((3, 3)), "csr")


def power_law(scale: float, nodes: int = 40_000, degree: float = 15) -> sp.csr_array:
    """A social graph: symmetric, with hubs and no locality."""
    n = int(nodes * scale)
    ends = _skewed(np.random.default_rng(1), n, 2 * int(n * degree / 2)).reshape(2, -1)
    a = _pattern(ends[0], ends[1], (n, n))
    return a + a.T


def road(scale: float) -> sp.csr_array:
    """A grid that lacks 30% of its streets: very short rows with near neighbours."""
    rng, side = np.random.default_rng(2), int(500 * scale**0.5)
    grid = np.arange(side * side).reshape(side, side)
    start = np.concatenate([grid[:-1].ravel(), grid[:, :-1].ravel()])
    end = np.concatenate([grid[1:].ravel(), grid[:, 1:].ravel()])
    keep = rng.random(len(start)) < 0.7
    a = _pattern(start[keep], end[keep], (grid.size, grid.size))
    return a + a.T


def pruned(scale: float) -> sp.csr_array:
    """A layer's weights with 80% removed, unevenly over the rows."""
    rng, shape = np.random.default_rng(3), (int(1024 * scale**0.5), int(2048 * scale**0.5))
    return sp.csr_array(rng.random(shape) < rng.uniform(0.1, 0.3, (shape[0], 1)))


def long_rows(scale: float) -> sp.csr_array:
    """Constraints of an optimisation problem: two entries a row, but for eight huge rows."""
    rng, n = np.random.default_rng(4), int(60_000 * scale)
    rows = np.concatenate([np.arange(2 * n).repeat(2), rng.integers(2 * n, size=8).repeat(n // 2)])
    return _pattern(rows, rng.integers(n, size=len(rows)), (2 * n, n))


MATRICES = {f.__name__: f for f in (banded, power_law, road, pruned, long_rows)}


def blocks(size: int, block: int, density: float) -> sp.csr_array:
    kept = np.random.default_rng(5).random((size // block,) * 2) < density
    return sp.csr_array(kept.repeat(block, 0).repeat(block, 1))


def two_of_four(rows: int, columns: int) -> sp.csr_array:
    ranks = np.random.default_rng(6).random((rows, columns // 4, 4)).argsort()
    return sp.csr_array((ranks < 2).reshape(rows, columns))


def tensor(scale: float) -> sp.coo_array:
    """A knowledge graph: subject by relation by object."""
    rng, n, count = np.random.default_rng(7), int(30_000 * scale), int(200_000 * scale)
    coords = tuple(_skewed(rng, size, count).astype(np.int32) for size in (n, 20, n))
    result = sp.coo_array((np.ones(count, np.float32), coords), (n, 20, n))
    result.sum_duplicates()
    return result


def citations(scale: float) -> tuple[sp.csr_array, sp.csr_array, np.ndarray]:
    """Adjacency, bag-of-words features and a label per node."""
    rng, a = np.random.default_rng(8), power_law(scale, nodes=20_000, degree=4.5)
    words = sp.random_array((a.shape[0], 500), density=0.1, dtype=np.float32, rng=rng)
    return a, sp.csr_array(words * np.float32(0.1)), rng.integers(3, size=a.shape[0])


def molecules(count: int) -> tuple[sp.csr_array, np.ndarray, np.ndarray, np.ndarray]:
    """Chains with cross links: adjacency, each node's graph and kind, and a label per graph."""
    rng = np.random.default_rng(9)
    sizes = 4 + rng.lognormal(3.2, 0.85, count).astype(int)
    owner, first = np.arange(count).repeat(sizes), np.cumsum(sizes) - sizes
    nodes = np.tile(np.arange(len(owner)), 2)
    steps = np.concatenate([np.ones_like(owner), rng.integers(2, 5, len(owner))])
    start, size = first[owner[nodes]], sizes[owner[nodes]]
    a = _pattern(nodes, start + (nodes - start + steps) % size, (len(owner),) * 2)
    return a + a.T, owner, rng.integers(3, size=len(owner)), rng.integers(2, size=count)
