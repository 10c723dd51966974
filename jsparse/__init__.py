"""Sparse tensors for JAX."""
