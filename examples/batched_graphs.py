"""Classifies whole graphs of unequal sizes, with `vmap` over a batch level.

python examples/batched_graphs.py              # handwritten digits, as graphs of inked pixels
python examples/batched_graphs.py PROTEINS/    # a data set of the TU collection
"""

import argparse
import time
from pathlib import Path

import graph_data
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jsparse as js

WIDTH, LAYERS, BATCH = 48, 3, 32


def stacked(graphs):
    """One batch of everything. Every member has the same type, whatever its counts."""
    n = max(len(g.features) for g in graphs)
    matrices = [js.from_coords(g.edges, 1.0, (len(g.features),) * 2) for g in graphs]
    return (
        js.stack(matrices, shape=(n, n)),
        js.stack([g.features for g in graphs], shape=(n,)),
        js.stack([np.ones(len(g.features), bool) for g in graphs], shape=(n,)),
        jnp.array([g.label for g in graphs]),
    )


def initial_parameters(key, features, classes):
    def layer(key, *shape):
        return jax.nn.initializers.lecun_normal()(key, shape), jnp.zeros(shape[1])

    keys = iter(jax.random.split(key, LAYERS + 2))
    return {
        "layers": [layer(next(keys), 2 * (WIDTH if k else features), WIDTH) for k in range(LAYERS)],
        "hidden": layer(next(keys), 2 * WIDTH + 1, WIDTH),
        "out": layer(next(keys), WIDTH, classes),
    }


def classify(parameters, adjacency, x, present):
    """One graph's logits: nodes mix with the mean of their neighbours, and are then pooled."""
    neighbours = adjacency / jnp.maximum(adjacency.sum(1, keepdims=True), 1)
    for w, b in parameters["layers"]:
        x = jax.nn.relu(jnp.concatenate([x, neighbours @ x], -1) @ w + b)
    x, size = jnp.where(present[:, None], x, 0), jnp.maximum(present.sum(keepdims=True), 1)
    pooled = jnp.concatenate([x.sum(0) / size, x.max(0), jnp.log(size) - 3])
    (w, b), (w_out, b_out) = parameters["hidden"], parameters["out"]
    return jax.nn.relu(pooled @ w + b) @ w_out + b_out


def main(folder=None, epochs=30, seed=0):
    """Trains on 80% of the graphs. Returns the accuracy on the rest, and the compilations."""
    graphs = graph_data.digits() if folder is None else graph_data.tu_data_set(Path(folder))
    data, rng = stacked(graphs), np.random.default_rng(seed)
    adjacency, features, _, labels = data
    print(f"{len(graphs)} graphs of {adjacency.nse.min()} to {adjacency.nse.max()} edges")
    print(adjacency.encoding)
    held_out, train = np.split(rng.permutation(len(graphs)), [len(graphs) // 5])
    batch = min(BATCH, len(train))
    steps = len(train) // batch
    optimiser = optax.adamw(optax.cosine_decay_schedule(5e-3, epochs * steps))
    parameters = initial_parameters(jax.random.key(seed), features.shape[-1], int(labels.max()) + 1)
    state, compilations = optimiser.init(parameters), []

    def logits_and_labels(parameters, data, chosen):
        *inputs, labels = jax.tree.map(lambda x: x[chosen], data)
        return jax.vmap(classify, (None, 0, 0, 0))(parameters, *inputs), labels

    @jax.jit
    def step(parameters, state, data, chosen):
        compilations.append(1)  # This runs only while tracing.

        def loss(parameters):
            return optax.softmax_cross_entropy_with_integer_labels(
                *logits_and_labels(parameters, data, chosen)
            ).mean()

        value, gradients = jax.value_and_grad(loss)(parameters)
        updates, state = optimiser.update(gradients, state, parameters)
        return optax.apply_updates(parameters, updates), state, value

    start = time.perf_counter()
    for epoch in range(1, epochs + 1):
        losses = []
        for chosen in rng.permutation(train)[: steps * batch].reshape(steps, batch):
            parameters, state, loss = step(parameters, state, data, chosen)
            losses.append(loss)
        print(
            f"epoch {epoch:3}  loss {np.mean(losses):.3f}  {time.perf_counter() - start:5.1f} s",
            flush=True,
        )
    logits, truth = jax.jit(logits_and_labels)(parameters, data, held_out)
    accuracy = float((logits.argmax(-1) == truth).mean())
    print(f"compilations of the training step: {len(compilations)}")
    print(f"held-out accuracy {accuracy:.1%}")
    return accuracy, len(compilations)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", nargs="?", help="a TU data set; by default the digits")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
