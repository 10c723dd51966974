"""The NumPy arrays in a `.npz` file, read without trusting a size in it and without pickle."""

import contextlib
import io
import math
import struct
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from jsparse.io.limits import MAX_STREAMED, Limits

KINDS = "biufcSU"  # Of the dtypes that a member may have.

_LOCAL_HEADER = struct.Struct("<4s4xH16xHH")  # Signature, method, lengths of the name and extras.
_DESCRIPTOR = 24  # The bytes after a member that was written without seeking.


class Archive(NamedTuple):
    """Arrays by name, each read when it is asked for, in the machine's byte order."""

    file: zipfile.ZipFile
    members: dict[str, zipfile.ZipInfo]
    prefix: str = ""

    def __contains__(self, name: object) -> bool:
        return f"{self.prefix}{name}" in self.members

    def within(self, folder: str) -> "Archive":
        """The members in a folder, by their names in it."""
        return self._replace(prefix=f"{folder}/")

    def read(self, name: str) -> np.ndarray:
        """One array."""
        if name not in self:
            raise ValueError(
                f"the array {self.prefix + name!r} is missing; there are "
                f"{sorted(self.members)[:12]}."
            )
        with _checked(self.file, self.members[self.prefix + name]) as file:
            x = npy.read_array(file, allow_pickle=False)
        return x.astype(x.dtype.newbyteorder("="), order="C", copy=False)

    def of_kind(self, name: str, kinds: str, ndim: int) -> np.ndarray:
        """An array whose dtype is of one of NumPy's `kinds`."""
        x = self.read(name)
        if x.dtype.kind not in kinds or x.ndim != ndim:
            raise ValueError(f"the array {name!r} cannot have dtype {x.dtype} and shape {x.shape}.")
        return x

    def text(self, name: str) -> str:
        """A member that is one string."""
        text = self.of_kind(name, "SU", 0)
        return text.tobytes().decode("utf-32" if text.dtype.kind == "U" else "ascii", "replace")


def open_archive(file: IO[bytes], limits: Limits) -> Archive:
    """The arrays in a file, which must stay open while they are read."""
    with _undamaged():
        archive = zipfile.ZipFile(file)
    members = archive.infolist()
    limits.check_unpacked(sum(member.file_size for member in members))
    for member in members[:1]:  # Says at once what is wrong with a zip file of something else.
        with _checked(archive, member):
            pass
    return Archive(archive, {member.filename.removesuffix(".npy"): member for member in members})


def streamed_size(stream: io.BufferedIOBase, first: str, limits: Limits) -> int:
    """The bytes of the arrays that `save` wrote to a stream; 0 unless it starts with `first`.

    Each array is skipped, and only once its size is known to be within the limit on buffers.
    """
    total = 0
    for index in range(MAX_STREAMED):
        start = stream.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
        signature, method, name_length, extra_length = _LOCAL_HEADER.unpack(start)
        if signature != b"PK\3\4" or method != zipfile.ZIP_STORED:
            break
        name = stream.read(name_length + extra_length)[:name_length].decode(errors="replace")
        if not index and name != f"{first}.npy":
            break
        with _undamaged():
            size = _declared(stream, name)[1]
        total += size
        limits.with_room_for(total).check_unpacked(total)
        stream.seek(stream.tell() + size + _DESCRIPTOR)
    return total


@contextlib.contextmanager
def _undamaged() -> Iterator[None]:
    try:
        yield
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib and NumPy raise a dozen kinds at damaged bytes.
        raise ValueError(f"it is not a .npz file, or a damaged one ({error!r:.200}).") from error


def _declared(file: Any, name: str) -> tuple[tuple[int, ...], int]:
    """The shape and the bytes of an array, by its header."""
    is_first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)
    if dtype.kind not in KINDS or not dtype.itemsize:
        raise ValueError(
            f"{name[:60]!r} has dtype {dtype}. Only numbers are read, and never pickles."
        )
    if min(shape, default=0) < 0:
        raise ValueError(f"{name[:60]!r} declares the shape {shape}, which no array has.")
    return shape, math.prod(shape) * dtype.itemsize


@contextlib.contextmanager
def _checked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    """The open member, if it is an array that holds what it declares."""
    name = repr(member.filename[:60])
    # zipfile unpacks the other methods without a bound.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed in a way that NumPy does not write.")
    with _undamaged(), archive.open(member) as file:
        shape, size = _declared(file, member.filename)
        if size != member.file_size - file.tell():
            raise ValueError(f"{name} declares the shape {shape}, which is not what it holds.")
        file.seek(0)
        yield file


def write_member(archive: zipfile.ZipFile, name: str, x: np.ndarray) -> None:
    """Adds an array as `numpy.savez` would, but with no date: equal arrays give equal bytes."""
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
        npy.write_array(file, x, allow_pickle=False)
