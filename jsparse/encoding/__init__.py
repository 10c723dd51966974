"""What a format is: levels, maps, slices and their MLIR text."""

from jsparse.encoding.encoding import Encoding
from jsparse.encoding.formats import FormatLike, bsr, format_name, n_m, resolve_format
from jsparse.encoding.level import Level, Slice
from jsparse.encoding.scalar import Scalar

__all__ = [
    "Encoding",
    "FormatLike",
    "Level",
    "Scalar",
    "Slice",
    "bsr",
    "format_name",
    "n_m",
    "resolve_format",
]
