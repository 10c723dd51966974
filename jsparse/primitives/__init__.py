"""The few JAX primitives that everything else is composed from, each with both lowerings."""
