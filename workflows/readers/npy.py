"""Reads NumPy's files as sides of a comparison, a block at a time. Nothing is ever unpickled."""

import contextlib
import functools
import lzma
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from tensortap.ops.tensors import Array, DType, Shape
from tensortap.pipeline.errors import UserError
from tensortap.workflows.readers.side import BYTES_AT_ONCE, Entry, Side

# What NumPy and zipfile raise for bytes that are not what they should be.
_DAMAGE = (
    EOFError,
    MemoryError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    lzma.LZMAError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class Header(NamedTuple):
    shape: Shape
    fortran_order: bool
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@contextlib.contextmanager
def refusing_damage(where: object) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise UserError(
            f"{where} is damaged, or is not a plain NumPy array. Copy or save it again."
        ) from None


def is_real(dtype: DType) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def read_header(file: IO[bytes]) -> Header:
    first = npy_format.read_magic(file) == (1, 0)
    read = npy_format.read_array_header_1_0 if first else npy_format.read_array_header_2_0
    header = Header(*read(file))
    if min(header.shape, default=0) < 0:
        raise ValueError("a negative length")
    return header


def npy_entry(name: str, opener: Callable[[], IO[bytes]], length: int, where: object) -> Entry:
    """Of the `length` bytes of an .npy file. Only an array of real numbers has values."""
    with refusing_damage(where), opener() as file:
        header = read_header(file)
        if not is_real(header.dtype):
            return Entry(name, name, header.shape, header.dtype.name)
        if file.tell() + header.nbytes > length:
            raise EOFError

    def values() -> Iterator[Array]:
        with refusing_damage(where), opener() as file:
            read_header(file)
            step = max(header.nbytes, 1) if header.fortran_order else BYTES_AT_ONCE
            for start in range(0, header.nbytes, step):
                count = min(step, header.nbytes - start) // header.dtype.itemsize
                run = np.frombuffer(file.read(count * header.dtype.itemsize), header.dtype, count)
                yield run.reshape(header.shape, order="F").ravel() if header.fortran_order else run

    return Entry(name, name, header.shape, header.dtype.name, values=values)


def read_npy_files(label: str, files: Sequence[Path]) -> Side:
    """A folder keeps no order, unless its files are numbered."""
    entries = tuple(
        npy_entry(file.stem, functools.partial(_open, file), file.stat().st_size, file)
        for file in files
    )
    numbers = [int(found[0]) for file in files if (found := re.search("[0-9]+", file.stem))]
    return Side(
        label, entries, ordered=len(files) == len(numbers) and numbers == sorted({*numbers})
    )


def read_npz(path: Path) -> Side:
    with refusing_damage(path):
        archive = zipfile.ZipFile(path)  # stays open for as long as its entries live
    entries = tuple(
        npy_entry(
            member.filename.removesuffix(".npy"),
            functools.partial(archive.open, member),
            member.file_size,
            f"{member.filename} in {path}",
        )
        for member in archive.infolist()
        if member.filename.endswith(".npy")
    )
    return Side(str(path), entries)


def _open(file: Path) -> IO[bytes]:
    return file.open("rb")
