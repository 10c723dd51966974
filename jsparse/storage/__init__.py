"""The array type and its buffers. Any format is walked into `Entries` and packed from them."""

from jsparse.storage import exporting  # noqa: F401
from jsparse.storage.array import SparseArray
from jsparse.storage.batch import per_member, walk_all
from jsparse.storage.convert import (
    build,
    build_whole,
    convert,
    coo_encoding,
    unview,
    without_duplicates,
)
from jsparse.storage.entries import Entries, spread, walk
from jsparse.storage.layout import Layout, layout_of
from jsparse.storage.pack import pack
from jsparse.storage.pattern import FrozenPattern, Pattern

__all__ = [
    "Entries",
    "FrozenPattern",
    "Layout",
    "Pattern",
    "SparseArray",
    "build",
    "build_whole",
    "convert",
    "coo_encoding",
    "layout_of",
    "pack",
    "per_member",
    "spread",
    "unview",
    "walk",
    "walk_all",
    "without_duplicates",
]
