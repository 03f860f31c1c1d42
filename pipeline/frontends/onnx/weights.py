"""Turns ONNX tensors into sources, leaving the large ones in their files."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, numpy_helper

from tensortap.ops.blocks import Block
from tensortap.ops.kernels.cast import is_narrow
from tensortap.ops.tensors import Array, DType, Shape, TensorType
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.hub import blob_folders
from tensortap.pipeline.frontends.onnx.packed import packed_bytes, packed_source
from tensortap.pipeline.ir.sources import (
    SMALL_VALUES,
    FileSource,
    FileStamp,
    MemorySource,
    Recipe,
    Source,
    read_whole,
)

_PROBE_BYTES = 256


def dtype_of(code: int, name: str) -> DType:
    if code == onnx.TensorProto.STRING or code not in onnx.helper.get_all_tensor_dtypes():
        raise UserError(f"{name!r} is not a tensor of numbers; only those are supported.")
    return onnx.helper.tensor_dtype_to_np_dtype(code)


def in_memory(tensor: onnx.TensorProto) -> MemorySource:
    dtype_of(tensor.data_type, tensor.name)
    try:
        return MemorySource(numpy_helper.to_array(tensor))
    except ValueError as error:
        raise UserError(f"The weight {tensor.name!r} is damaged: {error}.") from None


def sparse_source(values: Source, indices: Source, shape: Shape) -> Source:
    """`indices` has, for each value, a row of coordinates or a place in the flattened tensor."""
    places = read_whole(indices)
    if places.ndim == 2:
        places = np.asarray(np.ravel_multi_index(tuple(places.T), shape))
    kind = TensorType(shape, values.type.dtype)
    if places.shape != values.type.shape or ((places < 0) | (places >= kind.size)).any():
        raise ValueError("the indices of a sparse weight do not fit its values or its shape")
    return Recipe(_dense, (values, MemorySource(places)), kind)


def _dense(block: Block, values: Source, places: Source) -> Array:
    starts = np.array([start for start, _ in block.spans])
    at = np.transpose(np.unravel_index(read_whole(places), block.extent)) - starts
    inside = ((at >= 0) & (at < block.shape)).all(axis=1)
    out = np.zeros(block.shape, values.type.dtype)
    out[*at[inside].T] = read_whole(values)[inside]
    return out


@dataclass(slots=True)
class WeightLocator:
    """Finds where each weight's bytes lie, which protobuf does not tell.

    Any place in the file with the same bytes will do. Tensors are mostly asked for in the file's
    order, so each search starts where the last one ended.
    """

    file: FileStamp
    content: bytes
    folder: Path
    searched_to: int = 0
    external: set[str] = field(default_factory=set)

    def locate(self, tensor: onnx.TensorProto) -> Source:
        if external_data_helper.uses_external_data(tensor):
            return self._external(tensor)
        source = in_memory(tensor)
        if source.type.size <= SMALL_VALUES or not _stored_as_is(tensor, source.type.dtype):
            return source
        wanted = source.array.tobytes()
        offset = self.content.find(wanted[:_PROBE_BYTES], self.searched_to)
        if offset < 0 or not self.content.startswith(wanted, offset):
            offset = self.content.find(wanted, max(offset, 0))
        if offset < 0:
            return source
        self.searched_to = offset + len(wanted)
        return FileSource(self.file, offset, source.type)

    def _external(self, tensor: onnx.TensorProto) -> Source:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = Path(entries.get("location", "")), entries.get("offset", "0")
        kind = TensorType(tuple(tensor.dims), dtype_of(tensor.data_type, tensor.name))
        # A model that is a link has a folder at each end of it.
        folders = (self.folder.resolve(), Path(self.file.path).parent)
        paths = [folder / location for folder in folders]
        path = next(filter(Path.is_file, paths), paths[0])
        about = f"The weight {tensor.name!r} is stored in {str(location)!r}"
        allowed = (*folders, *blob_folders(path, folders[0]))
        if not any(map(path.resolve().is_relative_to, allowed)):
            raise UserError(f"{about}, outside the model's folder. Save it beside the model.")
        if not path.is_file():
            raise UserError(f"{about}, which is missing. Copy that file beside the model.")
        file, packed = FileStamp.of(path), is_narrow(kind.dtype)
        self.external.add(file.path)
        length = packed_bytes(kind.size, kind.dtype) if packed else kind.nbytes
        if not offset.isdecimal() or int(offset) + length > file.size:
            raise UserError(f"{about}, which is truncated. Export or download it again.")
        return (packed_source if packed else FileSource)(file, int(offset), kind)


def _stored_as_is(tensor: onnx.TensorProto, dtype: DType) -> bool:
    """False for the fields that protobuf writes as variable-length integers."""
    return not (is_narrow(dtype) or tensor.int32_data or tensor.int64_data or tensor.uint64_data)
