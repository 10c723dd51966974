"""The einsum over stored entries: its primitive, `jax.lax` lowering and calls of kernels."""
