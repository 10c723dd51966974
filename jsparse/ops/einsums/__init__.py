"""Einsum of any number of operands, as a chain of products."""
