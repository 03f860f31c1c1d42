"""ONNX's backend interface, through which ONNX's own test cases run the whole pipeline."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx.backend import base

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError
from tensortap.workflows.profile.profiler import Profiler
from tensortap.workflows.profile.run import Run


class PreparedModel(base.BackendRep):
    """The options are those of `Profiler`."""

    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        self._folder = tempfile.TemporaryDirectory()  # tasks read the weights from the file
        path = Path(self._folder.name, "model.onnx")
        onnx.save(model, path)
        self._profiler = Profiler(path, **options)
        self._outputs = [(out.name, out.type.tensor_type.elem_type) for out in model.graph.output]

    def run(self, inputs: Any, **_: Any) -> tuple[Array, ...]:
        return self.outputs(self.profile(inputs))

    def profile(self, inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike] | Array) -> Run:
        if isinstance(inputs, Mapping):
            return self._profiler.run(inputs, dump=False)
        names = self._profiler.input_names
        arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
        if len(arrays) != len(names):
            raise UserError(f"The model takes {len(names)} input(s), not {len(arrays)}.")
        return self._profiler.run(dict(zip(names, arrays, strict=True)), dump=False)

    def outputs(self, run: Run) -> tuple[Array, ...]:
        """In the types that the model declares, since a run holds half types as float32."""
        to_dtype = onnx.helper.tensor_dtype_to_np_dtype
        return tuple(
            np.asarray(run.tensor(name), to_dtype(code) if code else None)
            for name, code in self._outputs
        )


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise UserError(f"tensortap runs on the CPU, not on {device!r}.")
        return PreparedModel(model, **options)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU"
