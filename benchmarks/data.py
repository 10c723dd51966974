"""The inputs: read from a folder, or generated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

from . import generate

MIN_ENTRIES = 100_000


@dataclass
class Graphs:
    """One graph or the disjoint union of several, with a label per group of nodes."""

    name: str
    adjacency: sp.csr_array
    features: sp.csr_array
    groups: sp.csr_array  # Labels by nodes: picks training nodes, or averages over each graph.
    labels: np.ndarray


@dataclass
class Inputs:
    """Everything that rows draw on. What the folder lacks is generated, `scale` times its size."""

    folder: Path | None = None
    names: tuple[str, ...] = ()
    widths: tuple[int, ...] = ()  # Of dense operands; empty leaves them to each row.
    scale: float = 1

    @cached_property
    def matrices(self) -> dict[str, sp.csr_array]:
        if self.folder is None:
            found = {name: make(self.scale) for name, make in generate.MATRICES.items()}
        else:
            paths = self._files("matrices", ".npz", ".mtx") or self._files(".", ".npz", ".mtx")
            found = {p.stem: _read(p) for p in paths if not self.names or p.stem in self.names}
            found = {name: a for name, a in found.items() if a.nnz >= MIN_ENTRIES}
        if not found or set(self.names) - set(found):
            raise SystemExit(
                f"Found no matrix {', '.join(sorted(set(self.names) - set(found)))} with at least "
                f"{MIN_ENTRIES:,} entries in {self.folder or list(generate.MATRICES)}."
            )
        return {name: weighted(found[name]) for name in self.names or found}

    def tensors(self) -> Iterator[tuple[str, sp.coo_array]]:
        paths = self._files("tensors", ".tns", ".tns.gz")
        for path in paths:
            *columns, values = np.loadtxt(path, unpack=True)
            coords = tuple(c.astype(np.int32) - 1 for c in columns)
            yield path.name.split(".")[0], sp.coo_array((values.astype(np.float32), coords))
        if not paths:
            yield "generated", generate.tensor(self.scale)

    def citations(self) -> Graphs:
        """Pubmed in the gnn-benchmark layout, or a graph of its size."""
        if paths := self._files("graphs", "pubmed.npz"):
            file = np.load(paths[0])
            adjacency, features = (
                sp.csr_array(
                    tuple(file[f"{key}_{part}"] for part in ("data", "indices", "indptr")),
                    shape=tuple(file[f"{key}_shape"]),
                )
                for key in ("adj", "attr")
            )
            name, train, labels = "pubmed", file["idx_train"], file["labels"]
        else:
            adjacency, features, labels = generate.citations(self.scale)
            name, train = "generated", np.arange(60)
        groups = sp.eye_array(len(labels), format="csr", dtype=np.float32)[train]
        return Graphs(name, adjacency, features, groups, labels[train])

    def molecules(self, count: int) -> Graphs:
        """A random minibatch of PROTEINS in the TU layout, or of graphs of its sizes."""
        if paths := self._files("graphs/PROTEINS", "_A.txt"):
            stem = str(paths[0]).removesuffix("A.txt")
            edges, owner, kinds, labels = (
                np.loadtxt(f"{stem}{part}.txt", np.int32, delimiter=",")
                for part in ("A", "graph_indicator", "node_labels", "graph_labels")
            )
            name, owner, labels = "PROTEINS", owner - 1, labels - 1
            adjacency = sp.csr_array((np.ones(len(edges)), edges.T - 1), (len(owner),) * 2)
        else:
            name, (adjacency, owner, kinds, labels) = "generated", generate.molecules(count)
        chosen = np.sort(np.random.default_rng(0).permutation(len(labels))[:count])
        nodes = np.flatnonzero(np.isin(owner, chosen))
        members = (chosen[:, None] == owner[nodes]).astype(np.float32)
        features = sp.eye_array(kinds.max() + 1, format="csr", dtype=np.float32)[kinds[nodes]]
        groups = sp.csr_array(members / members.sum(1, keepdims=True))
        return Graphs(name, adjacency[nodes][:, nodes], features, groups, labels[chosen])

    def _files(self, subfolder: str, *endings: str) -> list[Path]:
        if self.folder is None:
            return []
        return sorted(p for p in (self.folder / subfolder).glob("*") if p.name.endswith(endings))


def _read(path: Path) -> sp.csr_array:
    return sp.csr_array(sp.load_npz(path) if path.suffix == ".npz" else scipy.io.mmread(path))


def weighted(pattern: sp.sparray) -> sp.csr_array:
    """Canonical CSR with int32 indices and float32 values near 1.

    Fresh values keep out denormals, cancellation and shortcuts for matrices of ones.
    """
    a = sp.csr_array(pattern)
    a.sum_duplicates()
    values = np.random.default_rng(a.nnz).uniform(0.5, 1.5, a.nnz).astype(np.float32)
    return sp.csr_array((values, a.indices.astype(np.int32), a.indptr.astype(np.int32)), a.shape)


def empty(*shape: int) -> np.ndarray:
    """A float32 array that starts on a cache line, as those of JAX and torch do."""
    size = math.prod(shape)
    buffer = np.empty(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)


def dense(*shape: int, seed: int = 0) -> np.ndarray:
    """Values in [-1, 1). They repeat with a long prime period, to fill gigabytes quickly."""
    out, period = empty(*shape), 1_000_003
    block = np.random.default_rng(seed).random(min(out.size, period), np.float32) * 2 - 1
    for start in range(0, out.size, period):
        out.reshape(-1)[start : start + period] = block[: out.size - start]
    return out
