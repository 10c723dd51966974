"""The array type and its buffers. Any format is walked into `Entries` and packed from them."""

from jsparse.storage import exporting  # noqa: F401
from jsparse.storage.array import SparseArray
from jsparse.storage.batch import per_member, walk_all
from jsparse.storage.build import build, build_whole
from jsparse.storage.canonical import unview, without_duplicates
from jsparse.storage.convert import convert
from jsparse.storage.encodings import coo_encoding
from jsparse.storage.entries import Entries
from jsparse.storage.layout import Layout, layout_of
from jsparse.storage.pack import pack
from jsparse.storage.pattern import FrozenPattern, Pattern
from jsparse.storage.walk import spread, walk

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
