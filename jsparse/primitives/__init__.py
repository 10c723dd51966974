"""The few JAX primitives that everything else is composed from: their definitions and rules."""
