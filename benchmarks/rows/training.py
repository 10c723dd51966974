"""One step of gradient descent on a two-layer graph network: loss, gradients and update."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

import jsparse as js

from .. import reference
from ..case import Call, Case, Row
from ..data import Graphs, Inputs, dense, weighted
from ..libraries import pytorch, xla

HIDDEN, BATCH, RATE, SLOPE = 64, 128, 0.01, 0.2

# A layer is `[weight]` in a GCN. In a GAT it is `[weight, ends]`, and the two columns of
# `h @ ends` score a node as an edge's receiver and as its sender.
Layers = list[list[Any]]


def network(propagate: Callable, relu: Callable, layers: Layers, x: Any) -> Any:
    (w1, *ends1), (w2, *ends2) = layers
    return propagate(relu(propagate(x @ w1, *ends1)) @ w2, *ends2)


def reference_layer(a: sp.csr_array, x: Any, w: Any, ends: Any = None) -> tuple[Any, Callable]:
    """The layer's output, and a function from its cotangent to those of `x @ w` and the layer."""
    h = x @ w
    if ends is None:
        return a @ h, lambda g: (a.T @ g, [x.T @ (a.T @ g)])
    scores = (h @ ends)[reference.rows_of(a), 0] + (h @ ends)[a.indices, 1]
    slopes = np.where(scores > 0, 1, SLOPE)
    p = reference.with_values(a, reference.softmax(a, scores * slopes))

    def pullback(g: np.ndarray) -> tuple:
        ds = slopes * reference.softmax_vjp(a, p.data, reference.sample(a, g, h))
        by_end = np.stack([reference.with_values(a, ds).sum(axis) for axis in (1, 0)], 1)
        dh = p.T @ g + by_end @ ends.T
        return dh, [x.T @ dh, h.T @ by_end]

    return p @ h, pullback


def reference_step(graphs: Graphs, layers: Layers) -> tuple:
    hidden, first = reference_layer(graphs.adjacency, graphs.features.astype(float), *layers[0])
    out, second = reference_layer(graphs.adjacency, np.maximum(hidden, 0), *layers[1])
    p = softmax(graphs.groups @ out, axis=1)
    truth = np.eye(p.shape[1])[graphs.labels]
    dh, last = second(graphs.groups.T @ (p - truth) / len(p))
    gradients = [first(dh @ layers[1][0].T * (hidden > 0))[1], last]
    return -np.log(p[truth == 1]).mean(), gradients, descend(layers, gradients)


def descend(layers: Layers, gradients: Layers) -> Layers:
    return [[p - RATE * g for p, g in zip(*pair)] for pair in zip(layers, gradients)]


def jax_step(logits: Callable, layers: Layers, labels: np.ndarray, *data: Any) -> Call:
    def loss(layers: Layers, labels: jax.Array, *data: Any) -> jax.Array:
        scores = jax.nn.log_softmax(logits(layers, *data))
        return -jnp.take_along_axis(scores, labels[:, None], 1).mean()

    def step(layers: Layers, *rest: Any) -> tuple:
        value, gradients = jax.value_and_grad(loss)(layers, *rest)
        return value, gradients, descend(layers, gradients)

    return xla.jitted(step, layers, labels.astype(np.int32), *data)


def jax_flat(propagate: Callable, a: Any, x: Any, graphs: Graphs, layers: Layers) -> Call:
    """A step on one adjacency matrix, which for a batch is block diagonal."""

    def logits(layers: Layers, a: Any, x: Any, groups: xla.Edges, shares: Any) -> jax.Array:
        out = network(lambda *args: propagate(a, *args), jax.nn.relu, layers, x)
        return groups.matmul(shares, out)

    groups = graphs.groups
    return jax_step(logits, layers, graphs.labels, a, x, xla.edges(groups), groups.data)


def our_propagate(a: Any, h: jax.Array, ends: Any = None) -> jax.Array:
    if ends is not None:
        s, t = (h @ ends).T
        scores = a.map(lambda _, s, t: jax.nn.leaky_relu(s + t, SLOPE), s[:, None], t[None, :])
        a = js.softmax(scores)
    return a @ h


def edge_weights(edges: xla.Edges, h: jax.Array, ends: jax.Array) -> jax.Array:
    s, t = (h @ ends).T
    return edges.softmax(jax.nn.leaky_relu(s[edges.rows] + t[edges.columns], SLOPE))


def segment_propagate(a: tuple, h: jax.Array, ends: Any = None) -> jax.Array:
    edges, values = a
    return edges.matmul(values if ends is None else edge_weights(edges, h, ends), h)


def bcoo_propagate(a: Any, h: jax.Array, ends: Any = None) -> jax.Array:
    if ends is not None:
        edges = xla.Edges(a.indices[:, 0], a.indices[:, 1], a.shape[0])
        a = xla.with_data(a, edge_weights(edges, h, ends))
    return a @ h


def our_batch(graphs: Graphs, layers: Layers) -> Call:
    """The graphs stacked on a batch level, padded to the largest, under `vmap`."""
    parts = [slice(*pair) for pair in pairwise(graphs.groups.indptr)]
    size, x = max(p.stop - p.start for p in parts), graphs.features.toarray()
    a = js.stack([xla.ours(graphs.adjacency[p, p]) for p in parts], shape=(size, size))
    features = js.stack([x[p] for p in parts], shape=(size, x.shape[1]))
    shares = js.stack([graphs.groups.data[p] for p in parts], shape=(size,))

    def logits(layers: Layers, a: Any, x: jax.Array, shares: jax.Array) -> jax.Array:
        return shares @ network(lambda h: a @ h, jax.nn.relu, layers, x)

    return jax_step(jax.vmap(logits, (None, 0, 0, 0)), layers, graphs.labels, a, features, shares)


def torch_step(forward: Callable, graphs: Graphs, layers: Layers) -> Call:
    """`layers` holds tensors that require gradients, and `forward()` gives the nodes' outputs."""
    groups = graphs.groups
    indices = (x.astype(np.int64) for x in (*groups.tocoo().coords, graphs.labels))

    def step(t: Any, owners: Any, nodes: Any, labels: Any, shares: Any) -> tuple:
        picked = forward().index_select(0, nodes) * shares[:, None]
        logits = picked.new_zeros(len(labels), picked.shape[1]).index_add_(0, owners, picked)
        loss = t.nn.functional.cross_entropy(logits, labels)
        flat = iter(t.autograd.grad(loss, [p for layer in layers for p in layer]))
        gradients = [[next(flat) for _ in layer] for layer in layers]
        with t.no_grad():
            return loss, gradients, descend(layers, gradients)

    return pytorch.call(step, *indices, groups.data)


def parameters(layers: Layers) -> Layers:
    return [[pytorch.tensor(p).requires_grad_() for p in layer] for layer in layers]


def torch_sparse(graphs: Graphs, layers: Layers, sparse_features: bool) -> Call:
    """CSR products under autograd, with their transposes prepared."""
    import torch

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, a: pytorch.Pattern, scores: Any, h: Any) -> Any:
            ctx.a, ctx.h, ctx.p = a, h, None if scores is None else a.softmax(scores)
            return pytorch.matmul(torch, a.a, h) if scores is None else a.matmul(ctx.p, h)

        @staticmethod
        def backward(ctx: Any, g: Any) -> tuple:
            a, p = ctx.a, ctx.p
            if p is None:
                return None, None, pytorch.matmul(torch, a.t, g)
            return None, a.softmax_vjp(p, a.sample(g, ctx.h)), a.transposed_matmul(p, g)

    class Features(pytorch.Pattern):
        def __matmul__(self, w: Any) -> Any:
            return Product.apply(self, None, w)

    def propagate(h: Any, ends: Any = None) -> Any:
        if ends is None:
            return Product.apply(a, None, h)
        s, t = ends.T @ h.T
        scores = s.index_select(0, a.rows) + t.index_select(0, a.a.col_indices())
        return Product.apply(a, torch.nn.functional.leaky_relu(scores, SLOPE), h)

    a, layers = pytorch.Pattern(graphs.adjacency), parameters(layers)
    x = Features(graphs.features) if sparse_features else pytorch.tensor(graphs.features.toarray())
    return torch_step(lambda: network(propagate, torch.relu, layers, x), graphs, layers)


def pyg(graphs: Graphs, layers: Layers) -> Call:
    """The propagation of PyG's GCNConv and GATConv, on the same parameters as everyone's."""
    import torch
    from torch_geometric.nn import GATConv, GCNConv

    gcn, gat = GCNConv(1, 1, normalize=False), GATConv(1, 1, negative_slope=SLOPE)
    index = pytorch.tensor(np.stack(graphs.adjacency.tocoo().coords[::-1]).astype(np.int64))
    values, x = pytorch.tensor(graphs.adjacency.data), pytorch.tensor(graphs.features.toarray())

    def propagate(h: Any, ends: Any = None) -> Any:
        if ends is None:
            return gcn.propagate(index, x=h, edge_weight=values)
        s, t = (h @ ends).split(1, 1)
        weights = gat.edge_updater(index, alpha=(t, s), edge_attr=None)
        return gat.propagate(index, x=h[:, None], alpha=weights)[:, 0]

    layers = parameters(layers)
    return torch_step(lambda: network(propagate, torch.relu, layers, x), graphs, layers)


def case(label: str, graphs: Graphs, attend: bool = False, stacked: bool = False) -> Case:
    """Everyone on the same adjacency, with self-loops and normalised by degree."""
    real = np.diff(graphs.features.indptr) > 0 if stacked else np.ones(graphs.adjacency.shape[0])
    a = weighted(graphs.adjacency + sp.diags_array(real.astype(np.float32)))
    scale = np.maximum(np.diff(a.indptr), 1).astype(np.float32) ** -0.5
    graphs.adjacency = a = reference.with_values(a, scale[reference.rows_of(a)] * scale[a.indices])
    x, sizes = (
        graphs.features.toarray(),
        (graphs.features.shape[1], HIDDEN, graphs.labels.max() + 1),
    )
    layers = [
        [dense(m, n) * (6 / (m + n)) ** 0.5] + [dense(n, 2, seed=1)] * attend
        for m, n in pairwise(map(int, sizes))
    ]
    task = graphs, layers
    contestants = {
        "ours": lambda: jax_flat(our_propagate, xla.ours(a), xla.ours(graphs.features), *task),
        "torch": lambda: torch_sparse(*task, sparse_features=True),
        "torch/dense x": lambda: torch_sparse(*task, sparse_features=False),
        "pyg": lambda: pyg(*task),
        "bcoo": lambda: jax_flat(bcoo_propagate, xla.bcoo(a), x, *task),
        "segment": lambda: jax_flat(segment_propagate, (xla.edges(a), a.data), x, *task),
    }
    if graphs.groups.nnz == a.shape[0]:  # A batch of graphs, whose few features are dense.
        contestants["ours"] = lambda: jax_flat(our_propagate, xla.ours(a), x, *task)
    if stacked:
        contestants["ours"] = lambda: our_batch(*task)
    label = f"{graphs.name}, {label}width {HIDDEN}"
    return Case(label, lambda: reference_step(*task), contestants)


def gcn(inputs: Inputs) -> Iterator[Case]:
    yield case("", inputs.citations())


def gat(inputs: Inputs) -> Iterator[Case]:
    yield case("one head, ", inputs.citations(), attend=True)


def batched(inputs: Inputs) -> Iterator[Case]:
    yield case(f"{BATCH} graphs, block diagonal, ", inputs.molecules(BATCH))


def padded(inputs: Inputs) -> Iterator[Case]:
    """Every graph gets as many nodes as the largest. The peers' matrix is still block diagonal."""
    graphs = inputs.molecules(BATCH)
    sizes, nodes = np.diff(graphs.groups.indptr), np.arange(graphs.groups.nnz)
    owner, size = reference.rows_of(graphs.groups), sizes.max()
    places = owner * size + nodes - graphs.groups.indptr[owner]
    spread = sp.csr_array(
        (np.ones(len(nodes), np.float32), (places, nodes)), (len(sizes) * size, len(nodes))
    )
    shares, every = spread @ graphs.groups.data, np.arange(len(sizes) * size + 1, dtype=np.int32)
    groups = sp.csr_array((shares, every[:-1], every[::size]))
    graphs = Graphs(
        graphs.name,
        spread @ graphs.adjacency @ spread.T,
        sp.csr_array(spread @ graphs.features).sorted_indices(),
        groups,
        graphs.labels,
    )
    yield case(f"{BATCH} graphs, padded, ", graphs, stacked=True)


ROWS = [
    Row(f.__name__, f, ("torch", "pyg", "bcoo", "segment"), 2, gpu_target=2)
    for f in (gcn, gat, batched, padded)
]
