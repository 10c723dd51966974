"""What all other code stands on: array steps, settings, and JAX's devices and programs."""
