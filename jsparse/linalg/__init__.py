"""Linear systems and norms."""

from jsparse.linalg.norms import norm
from jsparse.linalg.solving import solve

__all__ = ["norm", "solve"]
