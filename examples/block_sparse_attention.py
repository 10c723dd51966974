"""Causal attention over a long sequence: each block sees its neighbour and the first block.

The heads share one block-sparse pattern, and no `n` by `n` array is ever made.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js

BLOCK, HEADS, DEPTH = 16, 4, 32


def pattern(n):
    blocks = n // BLOCK
    first = js.from_coords((np.arange(blocks), np.zeros(blocks, int)), 1.0, (blocks, blocks))
    layout = js.eye(blocks) + js.eye(blocks, k=-1) + first
    return js.kron(layout, np.ones((BLOCK, BLOCK)), format=js.bsr(BLOCK, BLOCK))


def main(n=8192):
    mask = pattern(n)
    q, k, v = jax.random.normal(jax.random.key(0), (3, HEADS, n, DEPTH))

    @jax.jit
    def forward_and_backward(q, k, v, mask):
        out, pull_back = jax.vjp(lambda *qkv: js.attention(*qkv, mask, is_causal=True), q, k, v)
        return out, pull_back(out)

    out, gradients = forward_and_backward(q, k, v, mask)
    print(f"{mask.nse} blocks, {mask.nse * BLOCK**2 / n**2:.2%} of the scores")
    print("gradient norms:", *(f"{jnp.linalg.norm(g):.1f}" for g in gradients))

    # Attention is causal, so its beginning can be checked against a small dense one.
    m = min(n, 8 * BLOCK)
    inputs = (x[:, :m].swapaxes(0, 1) for x in (q, k, v))
    dense = jax.nn.dot_product_attention(*inputs, mask=mask[:m, :m].todense() != 0, is_causal=True)
    error = float(jnp.abs(out[:, :m] - dense.swapaxes(0, 1)).max())
    print(f"largest difference from dense attention on the first {m} positions: {error:.1e}")
    return error


if __name__ == "__main__":
    main()
