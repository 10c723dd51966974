"""The training loop that the GCN and the GAT share."""

import argparse
from pathlib import Path

import graph_data
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jsparse as js


def dropout(key, x, rate):
    """Of a sparse array, drops stored entries. Without a key, drops nothing."""
    if key is None:
        return x
    if isinstance(x, js.SparseArray):
        return x.with_values(dropout(key, x.values, rate))
    return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)


def train(initialise, model, path, seeds, epochs, learning_rate):
    """The mean test accuracy, each run's taken at its epoch of least validation loss."""
    data = graph_data.citations(path and Path(path))
    cites, words = js.asarray(data.adjacency), js.asarray(data.features)
    graph = (cites + cites.T + js.eye(len(data.labels))).map(jnp.ones_like)
    words = words / jnp.maximum(words.sum(1, keepdims=True), 1e-9)
    labels = jnp.asarray(data.labels)
    optimiser = optax.chain(optax.add_decayed_weights(5e-4), optax.adam(learning_rate))

    @jax.jit
    def run(key, graph, words):
        def loss(parameters, key, nodes):
            logits = model(parameters, graph, words, key)
            return optax.softmax_cross_entropy_with_integer_labels(
                logits[nodes], labels[nodes]
            ).mean(), logits

        def epoch(carry, key):
            parameters, state = carry
            gradients, _ = jax.grad(loss, has_aux=True)(parameters, key, data.train)
            updates, state = optimiser.update(gradients, state, parameters)
            parameters = optax.apply_updates(parameters, updates)
            validation, logits = loss(parameters, None, data.validation)
            return (parameters, state), (
                validation,
                (logits.argmax(-1) == labels)[data.test].mean(),
            )

        keys = jax.random.split(key, epochs + 1)
        parameters = initialise(keys[0], words.shape[1], int(data.labels.max()) + 1)
        validation, test = jax.lax.scan(epoch, (parameters, optimiser.init(parameters)), keys[1:])[
            1
        ]
        return test[validation.argmin()]

    accuracies = []
    for seed in range(seeds):
        accuracies.append(float(run(jax.random.key(seed), graph, words)))
        print(f"seed {seed}: test accuracy {accuracies[-1]:.1%}", flush=True)
    print(f"mean {np.mean(accuracies):.1%}")
    return np.mean(accuracies)


def arguments(description):
    parser = argparse.ArgumentParser(description=description, argument_default=argparse.SUPPRESS)
    parser.add_argument(
        "path",
        nargs="?",
        help="a graph in the gnn-benchmark .npz layout; by default a generated one",
    )
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--epochs", type=int)
    return vars(parser.parse_args())
