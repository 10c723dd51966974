"""Files: Matrix Market, FROSTT and `.npz`."""

from jsparse.io.loading import load
from jsparse.io.saving import save

__all__ = ["load", "save"]
