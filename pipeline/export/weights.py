"""Writes weights in a new type. Those that lay in a file of their own are streamed to another."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from tensortap.ops.tensors import FLOAT32, Array, DType
from tensortap.pipeline.frontends.onnx_layers import ToSource
from tensortap.pipeline.precision import Rounding
from tensortap.pipeline.slabs import slabs
from tensortap.pipeline.sources import SMALL_VALUES, read_whole

_PAGE_BYTES = 4096  # runtimes map a weight into memory where it starts on a page


@dataclass(frozen=True, slots=True)
class WeightWriter:
    """`data` is the new model's external file, which is made only if a weight needs it."""

    to_source: ToSource
    data: Path
    rounding: Rounding

    def written(self, weight: onnx.TensorProto, name: str, code: int) -> onnx.TensorProto:
        source, dtype = self.to_source(weight), helper.tensor_dtype_to_np_dtype(code)
        if source.type.size <= SMALL_VALUES or not external_data_helper.uses_external_data(weight):
            return numpy_helper.from_array(self._converted(read_whole(source), dtype), name)
        with self.data.open("ab") as file:
            file.write(bytes(-file.tell() % _PAGE_BYTES))
            offset = file.tell()
            for slab in slabs(source):
                file.write(self._converted(slab, dtype).tobytes())
            place = {"location": self.data.name, "offset": offset, "length": file.tell() - offset}
        return onnx.TensorProto(
            name=name,
            dims=source.type.shape,
            data_type=code,
            data_location=onnx.TensorProto.EXTERNAL,
            external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
        )

    def _converted(self, values: Array, dtype: DType) -> Array:
        narrowed = values.dtype == FLOAT32 != dtype
        return np.asarray(self.rounding.copied(values) if narrowed else values, dtype)
