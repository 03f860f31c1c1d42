"""Reads .npy and .npz files: whole, in runs, or by block. Nothing is ever unpickled.

Memory follows what a file holds, never what it claims.
"""

import functools
import io
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, Self

import numpy as np
from numpy.lib import format as npy_format

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import Array, DType, Shape, TensorType
from tensortap.pipeline.errors import UserError, dims
from tensortap.workflows.formats.decoding import decoding
from tensortap.workflows.formats.side import BYTES_AT_ONCE, Entry, Side

NPY_MAGIC, NPZ_MAGIC = npy_format.MAGIC_PREFIX, b"PK"
MAX_BYTES = 8 << 30
_KIND = "a plain NumPy array"
_NUMPYS_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # the others inflate without bound


@dataclass(frozen=True, slots=True)
class Npy:
    """The header of an .npy file of `length` bytes. Its values begin at `start`, and are unread."""

    opener: Callable[[], IO[bytes]]
    length: int
    where: str
    shape: Shape
    dtype: DType
    order: Literal["C", "F"]
    start: int

    @classmethod
    def of(cls, opener: Callable[[], IO[bytes]], length: int, where: str) -> Self:
        with decoding(where, _KIND), opener() as file:
            first = npy_format.read_magic(file) == (1, 0)
            read = npy_format.read_array_header_1_0 if first else npy_format.read_array_header_2_0
            shape, fortran, dtype = read(file)
            if min(shape, default=0) < 0:
                raise ValueError(f"its shape is {dims(shape)}")
            return cls(opener, length, where, shape, dtype, "F" if fortran else "C", file.tell())

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls.of(functools.partial(_open, path), path.stat().st_size, str(path))

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype.newbyteorder("="))

    @property
    def end(self) -> int:
        return self.start + self.type.nbytes

    def check(self) -> None:
        if self.dtype.hasobject:
            raise UserError(
                f"{self.where} holds pickled objects, which are never loaded. Save plain arrays."
            )
        if self.length < self.end:
            raise self._wrong_length("truncated or damaged")

    def load(self) -> Array:
        check_size(self.type.nbytes, self.where)
        self.check()
        if self.length > self.end:
            raise self._wrong_length("longer than one array")
        return self._whole()

    def read(self, block: Block) -> Array:
        """From a file on disk. It is mapped anew, since a lasting map's pages stay resident."""
        with decoding(self.where, _KIND), self.opener() as file:
            mapped = np.memmap(file, self.dtype, "r", self.start, self.shape, self.order)
        return np.array(mapped[block.index], self.type.dtype)

    def entry(self, name: str) -> Entry:
        """For a comparison. Only an array of real numbers has values."""
        if not is_real(self.dtype):
            return Entry(name, name, self.shape, self.dtype.name)
        self.check()
        return Entry(name, name, self.shape, self.dtype.name, values=self._runs)

    def _runs(self) -> Iterator[Array]:
        if self.order == "F":
            return iter([self._whole().ravel()])
        return (np.frombuffer(part, self.dtype) for part in self._parts())

    def _whole(self) -> Array:
        data = bytearray()
        for part in self._parts():
            data += part
        with decoding(self.where, _KIND):
            return np.frombuffer(data, self.dtype).reshape(self.shape, order=self.order)

    def _parts(self) -> Iterator[bytes]:
        with decoding(self.where, _KIND), self.opener() as file:
            file.read(self.start)
            for done in range(0, self.type.nbytes, BYTES_AT_ONCE):
                count = min(BYTES_AT_ONCE, self.type.nbytes - done)
                if len(part := file.read(count)) < count:
                    raise self._wrong_length("truncated or damaged")
                yield part

    def _wrong_length(self, fault: str) -> UserError:
        return UserError(
            f"{self.where} is {fault}: {self.dtype} {dims(self.shape)} takes "
            f"{self.type.nbytes:,} bytes. Copy or save it again."
        )


def load_arrays(file: Path | bytes, where: str) -> Array | dict[str, Array]:
    """The array of an .npy file, or the named arrays of an .npz file."""
    with _open(file) as stream:
        start, length = stream.read(len(NPY_MAGIC)), stream.seek(0, io.SEEK_END)
        if start == NPY_MAGIC:
            return Npy.of(functools.partial(_open, file), length, where).load()
        if not start.startswith(NPZ_MAGIC):
            raise UserError(
                f"{where} is not an .npy or .npz file. Save it with numpy.save or numpy.savez."
            )
        archive = _archive(stream, where)
        if any(member.compress_type not in _NUMPYS_METHODS for member in _members(archive)):
            raise UserError(f"{where} is not compressed as NumPy does it. Save it with NumPy.")
        check_size(sum(member.file_size for member in _members(archive)), where)
        return {name: npy.load() for name, npy in _arrays_in(archive, where)}


def check_size(count: int, where: object) -> None:
    if count > MAX_BYTES:
        raise UserError(
            f"{where} would take {count:,} bytes, over the limit of {MAX_BYTES >> 30} GiB for "
            "one file of inputs. If it is not damaged, save fewer samples in it."
        )


def is_real(dtype: DType) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def read_npy_files(label: str, files: Sequence[Path]) -> Side:
    """A folder keeps no order, unless its files are numbered."""
    entries = tuple(Npy.at(file).entry(file.stem) for file in files)
    numbers = [int(found[0]) for file in files if (found := re.search("[0-9]+", file.stem))]
    return Side(
        label, entries, ordered=len(files) == len(numbers) and numbers == sorted({*numbers})
    )


def read_npz(path: Path) -> Side:
    archive = _archive(path, str(path))  # stays open for as long as its entries live
    return Side(str(path), tuple(npy.entry(name) for name, npy in _arrays_in(archive, str(path))))


def _open(file: Path | bytes) -> IO[bytes]:
    return io.BytesIO(file) if isinstance(file, bytes) else file.open("rb")


def _archive(file: Path | IO[bytes], where: str) -> zipfile.ZipFile:
    with decoding(where, "an .npz file"):
        return zipfile.ZipFile(file)


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [member for member in archive.infolist() if member.filename.endswith(".npy")]


def _arrays_in(archive: zipfile.ZipFile, where: str) -> Iterator[tuple[str, Npy]]:
    for member in _members(archive):
        name, opener = member.filename.removesuffix(".npy"), functools.partial(archive.open, member)
        yield name, Npy.of(opener, member.file_size, f"{name!r} in {where}")
