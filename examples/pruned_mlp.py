"""Trains an MLP whose first layer is 90% sparse throughout, moving its weakest weights as it goes.

Pruning and regrowth happen inside the one compiled loop, and Adam's moments follow their entries.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import jsparse as js

HIDDEN, DENSITY, STEPS_PER_ROUND, BATCH = 256, 0.1, 50, 128


def logits(w, out, x):
    return jax.nn.relu(x @ w) @ out


def main(rounds=20):
    digits, keys = load_digits(), jax.random.split(jax.random.key(0), 4)
    order = np.random.default_rng(0).permutation(len(digits.target))
    x, y = jnp.asarray(digits.data[order] / 16), jnp.asarray(digits.target[order])
    train = 4 * len(y) // 5
    w = js.random(keys[0], (64, HIDDEN), int(DENSITY * 64 * HIDDEN))
    # The pattern changes, so it is not frozen: what is trained is the buffer of values.
    parameters = (
        0.4 * jax.random.normal(keys[1], w.values.shape),
        jax.random.normal(keys[2], (HIDDEN, 10)) / 16,
    )
    optimiser = optax.adam(1e-2)

    def train_round(carry, schedule):
        (w, parameters, states), (key, moved) = carry, schedule

        def step(carry, key):
            batch = jax.random.randint(key, (BATCH,), 0, train)

            def loss(parameters):
                found = logits(w.with_values(parameters[0]), parameters[1], x[batch])
                return optax.softmax_cross_entropy_with_integer_labels(found, y[batch]).mean()

            value, gradients = jax.value_and_grad(loss)(carry[0])
            updates, states = zip(*map(optimiser.update, gradients, carry[1]))
            return (optax.apply_updates(carry[0], updates), states), value

        keys = jax.random.split(key, STEPS_PER_ROUND + 1)
        ((values, out), states), losses = jax.lax.scan(step, (parameters, states), keys[1:])
        w, follow = js.regrow(w.with_values(values), moved, keys[0])
        return (w, (w.values, out), (follow(states[0]), states[1])), losses.mean()

    moved = jnp.linspace(0.3 * w.capacity, 0, rounds).astype(int)
    start = w, parameters, tuple(map(optimiser.init, parameters))
    (trained, (_, out), _), losses = jax.lax.scan(
        train_round, start, (jax.random.split(keys[3], rounds), moved)
    )
    accuracy = float((logits(trained, out, x[train:]).argmax(-1) == y[train:]).mean())
    print("loss by round:", np.round(losses, 3))
    print(f"{trained.nse} weights, {(trained * w).nse} of them where they began")
    print(f"held-out accuracy {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
