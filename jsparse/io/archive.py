"""The NumPy arrays in a `.npz` file, read without trusting a size in it and without pickle."""

import math
import zipfile
from typing import IO

import numpy as np
from numpy.lib import format as npy

from jsparse.io.limits import Limits

_MAX_MEMBERS = 256


class Archive(dict[str, np.ndarray]):
    """Arrays by name, in the machine's byte order."""

    def __missing__(self, name: str) -> np.ndarray:
        raise ValueError(f"the array {name!r} is missing; there are {sorted(self)[:12]}.")

    def of_kind(self, name: str, kinds: str, ndim: int) -> np.ndarray:
        """An array whose dtype is of one of NumPy's `kinds`."""
        x = self[name]
        if x.dtype.kind not in kinds or x.ndim != ndim:
            raise ValueError(f"the array {name!r} cannot have dtype {x.dtype} and shape {x.shape}.")
        return x

    def text(self, name: str) -> str:
        """A member that is one string."""
        text = self.of_kind(name, "SU", 0)
        return text.tobytes().decode("utf-32" if text.dtype.kind == "U" else "ascii", "replace")


def read_archive(file: IO[bytes], limits: Limits) -> Archive:
    """Every array in the file."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if len(members) > _MAX_MEMBERS:
                raise ValueError(f"it has {len(members):,} members, too many for a sparse array.")
            limits.check_unpacked(sum(member.file_size for member in members))
            return Archive({m.filename.removesuffix(".npy"): _read(archive, m) for m in members})
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib and NumPy raise a dozen kinds at damaged bytes.
        raise ValueError(f"it is not a .npz file, or a damaged one ({error!r:.200}).") from error


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    name = repr(member.filename[:60])
    # zipfile unpacks the other methods without a bound.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed in a way that NumPy does not write.")
    with archive.open(member) as file:
        is_first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
            file
        )
        if dtype.kind not in "biufcSU" or not dtype.itemsize:
            raise ValueError(f"{name} has dtype {dtype}. Only numbers are read, and never pickles.")
        if (
            min(shape, default=0) < 0
            or math.prod(shape) * dtype.itemsize != member.file_size - file.tell()
        ):
            raise ValueError(f"{name} declares the shape {shape}, which is not what it holds.")
        file.seek(0)
        x = npy.read_array(file, allow_pickle=False)
    return x.astype(x.dtype.newbyteorder("="), order="C", copy=False)
