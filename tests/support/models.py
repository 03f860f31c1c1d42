"""Builds small ONNX models, and runs them through the whole pipeline in memory."""

import cProfile
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensortap.ops.tensors import TensorType
from tensortap.pipeline.dispatch.binding import bind_graph
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Threads
from tensortap.pipeline.frontends.onnx.load import from_proto
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import make_plan
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.pipeline.runtime.block_values import gather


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


class Blocks(NamedTuple):
    blocks: tuple

    def merge(self, following):
        return Blocks(self.blocks + following.blocks)


def every_tensor(plan, feeds, numerics=None):
    """Each row's values. Holding them keeps their buffers from being recycled."""
    taps = dict.fromkeys(plan.slots, lambda seen, _: Blocks((seen,)))
    records, _, _ = execute(plan, feeds, [numerics or Numerics()], taps, Threads(2))
    return {name: gather(record.blocks, None, 0) for name, record in records.tensors.items()}


def unchained(plan):
    """The same plan, with each step run on arrays by itself."""
    stages = [tuple(replace(p, chained=p.steps) for p in stage) for stage in plan.stages]
    return replace(plan, stages=stages)


def calls_made(work):
    """A measure of work that does not depend on the machine. Only this thread's calls count."""
    with cProfile.Profile() as profile:
        work()
    return sum(entry.callcount for entry in profile.getstats())
