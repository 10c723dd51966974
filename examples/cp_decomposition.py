"""Fits a CP decomposition to a sparse tensor by alternating least squares.

Each step is one MTTKRP, `ijk,jr,kr->ir`, which costs what the entries cost.

    python examples/cp_decomposition.py                    # a generated tensor of rank 4
    python examples/cp_decomposition.py tensor.tns.gz      # a FROSTT file, of any order
"""

import argparse
import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js


def generated(shape=(300, 200, 400), rank=4, support=12):
    """A sum of outer products of sparse vectors, from its coordinates and values."""
    rng, coords, values = np.random.default_rng(0), [], []
    for _ in range(rank):
        places = np.meshgrid(*(rng.choice(n, support, replace=False) for n in shape), indexing="ij")
        coords.append(np.reshape(places, (len(shape), -1)))
        values.append(np.einsum("i,j,k", *rng.uniform(1, 2, (3, support))).ravel())
    return js.from_coords(np.hstack(coords), np.concatenate(values), shape)


@jax.jit
def sweep(tensor, factors):
    """Solves for each factor in turn. Returns them, and the share of the norm explained."""
    axes, factors = "ijklmnop"[: tensor.ndim], list(factors)
    for mode, axis in enumerate(axes):
        others = factors[:mode] + factors[mode + 1 :]
        inputs = ",".join(f"{other}r" for other in axes.replace(axis, ""))
        mttkrp = js.einsum(f"{axes},{inputs}->{axis}r", tensor, *others)
        gram = functools.reduce(operator.mul, (f.T @ f for f in others))
        solved = mttkrp @ jnp.linalg.pinv(gram, hermitian=True)
        last = mode == len(axes) - 1  # It carries the scale, and the others have unit columns.
        factors[mode] = solved if last else solved / (jnp.linalg.norm(solved, axis=0) + 1e-12)
    norm = (tensor**2).sum()
    residual = norm - 2 * jnp.vdot(mttkrp, solved) + jnp.vdot(gram, solved.T @ solved)
    return factors, 1 - jnp.sqrt(jnp.maximum(residual, 0) / norm)


def main(path=None, rank=16, sweeps=20):
    tensor = generated() if path is None else js.load(path, "coo")
    print(f"shape {tensor.shape}, {tensor.nse} entries")
    keys = jax.random.split(jax.random.key(0), tensor.ndim)
    factors = [jax.random.uniform(key, (n, rank)) for key, n in zip(keys, tensor.shape)]
    for number in range(1, sweeps + 1):
        factors, fit = sweep(tensor, factors)
        print(f"sweep {number:2}  fit {fit:.4f}")
    return float(fit)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("path", nargs="?")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--sweeps", type=int, default=20)
    main(**vars(parser.parse_args()))
