"""One small regression that every framework trains, and what NumPy says its gradient is."""

import io
from pathlib import Path

import jax
import numpy as np
import optax

import jsparse as js
from tests.formats import dense

W, X = dense((5, 7)) / 4, dense((3, 5), 1, density=0.6) / 4
GRADIENT = X.T @ X @ W * (W != 0)
SHIFTED = np.roll(W, 1, axis=1)  # As many entries, elsewhere.

# Checkpoints of {"frozen": ..., "unfrozen": ...} that version 0.1 wrote, never to be written again.
RELEASED, SAVED = Path(__file__).parent / "data", np.float32([[1, 0, 2], [0, 3, 0]])


def weight(matrix=W):
    return js.freeze(js.asarray(matrix))


def loss(y):
    return (y**2).sum() / 2


def before_adam(matrix):
    return weight(matrix), optax.adam(0.1).init(weight(matrix))


@jax.jit
def adam_step(run):
    w, state = run
    updates, state = optax.adam(0.1).update(jax.grad(lambda w: loss(X @ w))(w), state)
    return optax.apply_updates(w, updates), state


def after_adam(steps, rate=0.1):
    """The weight after some steps of Adam with its usual constants."""
    w, mean, square = W.astype(np.float64), 0, 0
    for k in range(1, steps + 1):
        gradient = X.T @ X @ w * (W != 0)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        w = w - rate * mean / (1 - 0.9**k) / (np.sqrt(square / (1 - 0.999**k)) + 1e-8)
    return w


def through_a_file(tree, like):
    js.save(file := io.BytesIO(), tree)
    return js.load(io.BytesIO(file.getvalue()), like=like)


def released_like():
    return {"frozen": weight(2 * SAVED), "unfrozen": js.zeros((2, 3), capacity=3)}
