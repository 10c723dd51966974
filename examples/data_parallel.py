"""Trains a graph network with a sparse layer, each device on its own share of the graphs.

JAX_NUM_CPU_DEVICES=4 python examples/data_parallel.py
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jsparse as js

NODES, FEATURES, WIDTH = 24, 8, 32


def predict(parameters, graphs, x):
    """One number for each node of each graph."""
    return jax.nn.relu((graphs @ x) @ parameters["sparse"]) @ parameters["out"]


def main(graphs=64, steps=200):
    """Returns the first and the last loss, which do not depend on the number of devices."""
    mesh, rng = jax.make_mesh((jax.device_count(),), ("data",)), np.random.default_rng(0)
    edges = [rng.integers(NODES, size=(2, rng.integers(40, 90))) for _ in range(graphs)]
    batch = js.stack([js.from_coords(e, 0.5, (NODES, NODES)) for e in edges])
    x = rng.standard_normal((graphs, NODES, FEATURES), np.float32)
    targets = abs(batch @ x[..., :1])[..., 0]
    data = jax.device_put((batch, x, targets), NamedSharding(mesh, P("data")))

    pruned = rng.standard_normal((FEATURES, WIDTH)) * (rng.random((FEATURES, WIDTH)) < 0.3)
    parameters = {"sparse": js.freeze(js.asarray(pruned / 2)), "out": jnp.zeros(WIDTH)}
    optimiser = optax.adam(0.02)
    replicated = (parameters, optimiser.init(parameters))
    parameters, state = jax.device_put(replicated, NamedSharding(mesh, P()))

    @jax.shard_map(mesh=mesh, in_specs=(P(), P("data")), out_specs=P())
    def loss(parameters, data):
        graphs, x, targets = data
        return jax.lax.pmean(jnp.mean((predict(parameters, graphs, x) - targets) ** 2), "data")

    @jax.jit
    def step(parameters, state, data):
        value, gradients = jax.value_and_grad(loss)(parameters, data)
        updates, state = optimiser.update(gradients, state)
        return optax.apply_updates(parameters, updates), state, value

    losses = []
    for _ in range(steps):
        parameters, state, value = step(parameters, state, data)
        losses.append(float(value))
    print(f"{mesh.size} device(s): the loss fell from {losses[0]:.4f} to {losses[-1]:.4f}")
    return losses[0], losses[-1]


if __name__ == "__main__":
    main()
