"""The graphs that the examples train on, as NumPy and SciPy arrays."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse


class Graph(NamedTuple):
    """One of many small graphs, with a label of its own."""

    edges: np.ndarray  # [2, E]
    features: np.ndarray  # [nodes, F]
    label: int


class Citations(NamedTuple):
    """One large graph with a label for each node."""

    adjacency: scipy.sparse.csr_array
    features: scipy.sparse.csr_array
    labels: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def digits() -> list[Graph]:
    """scikit-learn's digits (E. Alpaydin and C. Kaynak, UCI): a node per inked pixel."""
    from sklearn.datasets import load_digits

    data, graphs = load_digits(), []
    for image, label in zip(data.images, data.target):
        pixels = np.argwhere(image > 0)
        touching = np.abs(pixels[:, None] - pixels[None]).max(-1) == 1
        place = np.eye(8)[pixels].reshape(-1, 16)  # Row and column, one-hot.
        features = np.column_stack([place, image[image > 0] / 8])
        graphs.append(Graph(np.array(np.nonzero(touching)), features, label))
    return graphs


def tu_data_set(folder: Path) -> list[Graph]:
    """A data set in the TU collection's layout. Nodes have their label, attributes and degree."""
    found = sorted(folder.glob("*_A.txt"))
    if not found:
        raise SystemExit(f"{folder} holds no NAME_A.txt, so it is not a TU data set.")

    def read(part: str, dtype: type = int) -> np.ndarray | None:
        path = found[0].with_name(f"{found[0].name.removesuffix('A.txt')}{part}.txt")
        if part.startswith("node_") and not path.exists():
            return None
        return np.loadtxt(path, dtype, delimiter=",", ndmin=2, encoding="utf-8-sig")

    edges, owner = read("A").T - 1, read("graph_indicator")[:, 0] - 1
    columns = [np.log1p(np.bincount(edges[0], minlength=len(owner)))]
    if (kinds := read("node_labels")) is not None:
        names, kinds = np.unique(kinds[:, 0], return_inverse=True)
        columns.append(np.eye(len(names))[kinds])
    if (attributes := read("node_attributes", float)) is not None:
        columns.append((attributes - attributes.mean(0)) / (attributes.std(0) + 1e-9))
    features, graphs = np.column_stack(columns), []
    for k, label in enumerate(np.unique(read("graph_labels")[:, 0], return_inverse=True)[1]):
        nodes = np.flatnonzero(owner == k)
        own = np.searchsorted(nodes, edges[:, owner[edges[0]] == k])
        graphs.append(Graph(own, features[nodes], label))
    return graphs


def citations(path: Path | None) -> Citations:
    """A graph in the gnn-benchmark `.npz` layout; without a path, a generated one.

    The file's `idx_train`, `idx_val` and `idx_test` are used if it has them.
    """
    data = _generated() if path is None else dict(np.load(path))
    adjacency, features = (
        scipy.sparse.csr_array(
            tuple(data[f"{name}_{part}"] for part in ("data", "indices", "indptr")),
            shape=tuple(data[f"{name}_shape"]),
            dtype=np.float32,
        )
        for name in ("adj", "attr")
    )
    labels = data["labels"]
    if "idx_train" in data:
        return Citations(
            adjacency, features, labels, data["idx_train"], data["idx_val"], data["idx_test"]
        )
    order = np.random.default_rng(0).permutation(len(labels))
    train = np.concatenate([order[labels[order] == k][:20] for k in np.unique(labels)])
    rest = order[~np.isin(order, train)]
    return Citations(
        adjacency, features, labels, train, rest[: len(rest) // 3], rest[len(rest) // 3 :]
    )


def _generated(nodes: int = 600, classes: int = 3, words: int = 90) -> dict[str, np.ndarray]:
    """Papers cite their own class, and use its words, more often than the others'."""
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=nodes)
    cites = rng.random((nodes, nodes)) < np.where(labels[:, None] == labels, 0.015, 0.001)
    uses = rng.random((nodes, words)) < np.where(
        labels[:, None] == np.arange(words) % classes, 0.12, 0.05
    )
    data = {"labels": labels}
    for name, dense in ("adj", cites), ("attr", uses):
        matrix = scipy.sparse.csr_array(dense)
        data |= {
            f"{name}_{part}": np.array(getattr(matrix, part))
            for part in ("data", "indices", "indptr", "shape")
        }
    return data
