"""Contractions of one or two sparse operands, and einsum of any number as a chain of those."""
