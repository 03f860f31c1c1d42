"""Builds small ONNX models, and runs them through the whole pipeline in memory."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensortap.ops.tensors import TensorType
from tensortap.pipeline.binding import bind_graph
from tensortap.pipeline.execution import execute
from tensortap.pipeline.executors import Threads
from tensortap.pipeline.frontends.onnx import from_proto
from tensortap.pipeline.passes.stages import Parallelism
from tensortap.pipeline.pieces import gather
from tensortap.pipeline.plan import make_plan
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.replay import Replayer
from tensortap.pipeline.taps import MEASURE


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def node(op, inputs, outputs, **attributes):
    """Names are parted by spaces where a string is given; "_" is an omitted input."""
    inputs, outputs = (x.split() if isinstance(x, str) else x for x in (inputs, outputs))
    return helper.make_node(op, ["" if x == "_" else x for x in inputs], outputs, **attributes)


def build(nodes, inputs, weights=None, outputs=None, opset=18):
    """`inputs` maps names to sample arrays, or to the dimensions of a float32 input."""

    def declared(name, given):
        if not isinstance(given, np.ndarray):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, given)
        code = helper.np_dtype_to_tensor_dtype(given.dtype)
        return helper.make_tensor_value_info(name, code, given.shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [declared(name, given) for name, given in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs or nodes[-1].output],
        [numpy_helper.from_array(np.asarray(w), name) for name, w in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def saved(model, folder, name="model.onnx"):
    onnx.save(model, folder / name)
    return folder / name


def plan_of(model, feeds, blocks=None, reuse=True, threads=2):
    graph = from_proto(model)
    types = {name: TensorType.of(value) for name, value in feeds.items()}
    return make_plan(graph, bind_graph(graph), types, Parallelism(threads, blocks), reuse)


class Pieces(NamedTuple):
    pieces: tuple

    def merge(self, following):
        return Pieces(self.pieces + following.pieces)


def every_tensor(plan, feeds, precision=None):
    """Each row's values. Holding them keeps their buffers from being recycled."""
    taps = dict.fromkeys(plan.slots, lambda piece, _: Pieces((piece,)))
    findings, _, _ = execute(plan, feeds, [precision or Precision()], taps, Threads(2))
    return {name: gather(record.pieces, None, 0) for name, record in findings.records.items()}


def figures(run):
    """What a run gives, but for its times."""
    records = {name: tuple(record) for name, record in run.findings.records.items()}
    outputs = {name: (x.dtype, x.shape, x) for name, x in run.outputs[0].items()}
    return records, outputs, sorted(run.findings.seconds), run.tasks


def assert_replays_alike(plan, samples, precision=None, threads=2):
    """A replayer records on its second run, and must give what the graph gives for each sample."""
    precision, taps = precision or Precision(), dict.fromkeys(plan.slots, MEASURE)
    replayer = Replayer(precision, MEASURE)
    runs = [replayer.execute(plan, feeds, Threads(threads)) for feeds in samples]
    for feeds, run in zip(samples[1:], runs[1:], strict=True):
        expected = execute(plan, feeds, [precision], taps, Threads(threads))
        np.testing.assert_equal(figures(run), figures(expected))
