"""Loads .npy and .npz files whole. Memory follows what a file holds, never what it claims."""

import zipfile
from typing import IO, Literal

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError, dims
from tensortap.workflows.readers.npy import read_header, refusing_damage

MOST_BYTES = 8 << 30
_BYTES_AT_ONCE = 16 << 20
_NUMPYS_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # the others inflate without bound


def parse_arrays(file: IO[bytes], where: str) -> Array | dict[str, Array]:
    """The array of an .npy file, or the named arrays of an .npz file."""
    start = file.read(len(np.lib.format.MAGIC_PREFIX))
    file.seek(0)
    if start == np.lib.format.MAGIC_PREFIX:
        with refusing_damage(where):
            return _load_npy(file, where)
    if not start.startswith(b"PK"):
        raise UserError(
            f"{where} is not an .npy or .npz file. Save it with numpy.save or numpy.savez."
        )
    with refusing_damage(where), zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if any(member.compress_type not in _NUMPYS_METHODS for member in members):
            raise UserError(f"{where} is not compressed as NumPy does it. Save it with NumPy.")
        check_size(sum(member.file_size for member in members), where)
        arrays = {}
        for member in members:
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as content:
                arrays[name] = _load_npy(content, f"{name!r} in {where}")
        return arrays


def check_size(count: int, where: object) -> None:
    if count > MOST_BYTES:
        raise UserError(
            f"{where} would take {count:,} bytes, over the limit of {MOST_BYTES >> 30} GiB for "
            "one file of inputs. If it is not damaged, save fewer samples in it."
        )


def _load_npy(file: IO[bytes], where: str) -> Array:
    header = read_header(file)
    if header.dtype.hasobject:
        raise UserError(
            f"{where} holds pickled objects, which are never loaded. Save plain arrays."
        )
    check_size(header.nbytes, where)
    data = bytearray()
    while len(data) <= header.nbytes and (part := file.read(_BYTES_AT_ONCE)):
        data += part
    if len(data) != header.nbytes:
        raise UserError(
            f"{where} is {'truncated' if len(data) < header.nbytes else 'longer than one array'}: "
            f"{header.dtype} {dims(header.shape)} takes {header.nbytes:,} bytes. Save it again."
        )
    order: Literal["C", "F"] = "F" if header.fortran_order else "C"
    return np.frombuffer(data, header.dtype).reshape(header.shape, order=order)
