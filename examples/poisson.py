"""Recovers a plate's conductivity from its temperature, by differentiating through `solve`.

python examples/poisson.py
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jsparse as js


def differences(side):
    """The matrix from a grid's values to their differences along its edges; 0 lies all around."""
    line = js.diags([1.0, -1.0], [0, -1], shape=(side + 1, side))
    return js.concatenate([js.kron(line, js.eye(side)), js.kron(js.eye(side), line)])


def main(side=16, steps=150):
    """Returns the relative error of the conductivity before and after the fit."""
    d = differences(side)
    pattern = js.freeze(d.T @ d)
    x, y = (t.ravel() for t in np.meshgrid(*[np.linspace(0, 1, side)] * 2))
    sources = jnp.stack([np.ones_like(x), x - 0.5, y - 0.5], 1)  # Three ways to heat the plate.
    truth = 1 + 2 * np.exp(-20 * ((x - 0.3) ** 2 + (y - 0.6) ** 2))

    def temperatures(conductivity):
        """Solves -div(k grad u) = f, where an edge conducts as the mean of its ends."""
        on_edges = abs(d) @ conductivity / abs(d).sum(1)
        stiffness = js.matmul(d.T, d * on_edges[:, None], mask=pattern)
        return js.linalg.solve(stiffness, sources, method="cg", preconditioner="jacobi")

    observed, optimiser = jax.jit(temperatures)(truth), optax.adam(0.05)

    def misfit(logarithm):
        return jnp.sum((d @ (temperatures(jnp.exp(logarithm)) - observed)) ** 2)

    @jax.jit
    def step(logarithm, state):
        updates, state = optimiser.update(jax.grad(misfit)(logarithm), state)
        return logarithm + updates, state

    logarithm = jnp.zeros(side * side)
    state = optimiser.init(logarithm)
    for _ in range(steps):
        logarithm, state = step(logarithm, state)
    before, after = (
        np.linalg.norm(k - truth) / np.linalg.norm(truth) for k in (1, np.exp(logarithm))
    )
    print(f"error in the conductivity: {before:.1%} at first, {after:.1%} after {steps} steps")
    return before, after


if __name__ == "__main__":
    main()
