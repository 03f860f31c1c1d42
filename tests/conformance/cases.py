"""Runs ONNX's node cases through the whole pipeline."""

import functools
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from tensortap.pipeline.errors import UserError
from tensortap.workflows.profile.profiler import Profiler

# The cases feed even their axes and shapes, which keeps most block rules from being used.
# So the last way turns every input but the first into a weight, as real models have them.
WAYS = {"whole": (1, False), "blocked": (3, False), "blocked, with weights": (7, True)}


class Result(NamedTuple):
    failure: str | None
    native: bool = False
    split: bool = False


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):  # some cases overflow on purpose
        return {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


def run_case(case, blocks, with_weights):
    """A refusal or a wrong value is a failure. Any other exception is a bug, and is raised."""
    rows = []
    try:
        for inputs, outputs in case.data_sets:
            model, feeds = case.model, [_value(x) for x in inputs]
            if with_weights:
                model, feeds = _with_weights(model, feeds)
            run = _profile(model, feeds, blocks)
            expected = [_value(x) for x in outputs]
            Runner.assert_similar_outputs(expected, _outputs(model, run), case.rtol, case.atol)
            rows += run.to_dict()["tensors"]
    except (AssertionError, UserError) as error:
        return Result(" ".join(str(error).split())[:300])
    return Result(None, all(r["native"] for r in rows), any(r["blocks"] > 1 for r in rows))


def _profile(model, feeds, blocks):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        profiler = Profiler(path, blocks=blocks, threads=2)
        return profiler.run(dict(zip(profiler.input_names, feeds, strict=True)), dump=False)


def _outputs(model, run):
    """In the types that the model declares, since a run holds half types as float32."""
    codes = [(out.name, out.type.tensor_type.elem_type) for out in model.graph.output]
    to_dtype = onnx.helper.tensor_dtype_to_np_dtype
    return [np.asarray(run.tensor(name), to_dtype(code) if code else None) for name, code in codes]


def _value(x):
    if isinstance(x, onnx.TensorProto):
        return numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic) else x


def _with_weights(original, feeds):
    if not all(isinstance(x, np.ndarray) for x in feeds):
        return original, feeds
    model = onnx.ModelProto.FromString(original.SerializeToString())
    for info, value in zip(model.graph.input[1:], feeds[1:], strict=True):
        model.graph.initializer.append(numpy_helper.from_array(value, info.name))
    return model, feeds[:1]
