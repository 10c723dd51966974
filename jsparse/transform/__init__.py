"""Running ordinary `jax.numpy` code on sparse arrays."""

from jsparse.transform.interpreter import covered_primitives, sparsify

__all__ = ["covered_primitives", "sparsify"]
