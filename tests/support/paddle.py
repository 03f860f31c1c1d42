"""Writes small Paddle models, plans them, and unpacks the cases that real Paddle recorded."""

import struct
import tarfile
from pathlib import Path

import numpy as np

from tensortap.ops.tensors import TensorType
from tensortap.pipeline.dispatch.binding import bind_graph
from tensortap.pipeline.frontends.load import load_model
from tensortap.pipeline.frontends.paddle.schema import VALUE_FIELDS, ProgramMessage, TensorMessage
from tensortap.pipeline.planner.plan import make_plan
from tensortap.pipeline.planner.stages import Parallelism

RECORDED = Path(__file__).parents[1] / "pipeline" / "frontends" / "paddle" / "recorded"
_DTYPE_CODES = {"int32": 2, "int64": 3, "float16": 4, "float32": 5}
_FIELDS = {bool: "bool", int: "int", float: "float", str: "string"}


def recorded_cases(major):
    with tarfile.open(RECORDED / f"paddle{major}.tar.xz") as archive:
        return sorted({name.partition("/")[0] for name in archive.getnames()})


def unpack_cases(major, folder):
    with tarfile.open(RECORDED / f"paddle{major}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def plan_of(model, arrays, blocks=None):
    """The plan, and the model's inputs among `arrays`."""
    graph = load_model(str(model))
    feeds = {given.name: arrays[given.name] for given in graph.inputs}
    types = {name: TensorType.of(value) for name, value in feeds.items()}
    return make_plan(graph, bind_graph(graph), types, Parallelism(2, blocks)), feeds


def op(kind, inputs, outputs, **attributes):
    """Slots are written as "X=a Y=b,c"."""
    return kind, inputs, outputs, attributes


def weight_record(values):
    tensor = TensorMessage(dtype=_DTYPE_CODES[values.dtype.name], dims=values.shape)
    description = tensor.SerializeToString()
    return struct.pack("<IQII", 0, 0, 0, len(description)) + description + values.tobytes()


def write_model(folder, ops, inputs, weights=None, shapes=None, lod_levels=None):
    """The last op's Out is fetched. `shapes` declares tensors; others are like the first input."""
    weights, program = weights or {}, ProgramMessage()
    block, first = program.blocks.add(), next(iter(inputs.values()))
    feeds = [op("feed", "X=feed", f"Out={name}", col=col) for col, name in enumerate(inputs)]
    last = _slots(ops[-1][2])["Out"][0]
    for entry in [*feeds, *ops, op("fetch", f"X={last}", "Out=fetch", col=0)]:
        _add_op(block, *entry)
    names = [name for entry in ops for slot in _slots(entry[2]).values() for name in slot]
    arrays = dict.fromkeys(names, first) | inputs | weights
    for name, values in arrays.items():
        variable = block.variables.add(name=name.encode(), persistable=name in weights)
        variable.type.kind, dense = 7, variable.type.dense
        dense.tensor.dtype, dense.lod_level = (
            _DTYPE_CODES[values.dtype.name],
            (lod_levels or {}).get(name, 0),
        )
        dense.tensor.dims.extend((shapes or {}).get(name, values.shape))
    (folder / "model.pdmodel").write_bytes(program.SerializeToString())
    records = (weight_record(weights[name]) for name in sorted(weights))
    (folder / "model.pdiparams").write_bytes(b"".join(records))
    np.savez(folder / "inputs.npz", **inputs)
    return folder / "model.pdmodel"


def _slots(text):
    pairs = (slot.split("=") for slot in text.split())
    return {slot: names.split(",") for slot, names in pairs}


def _add_op(block, kind, inputs, outputs, attributes):
    message = block.ops.add(type=kind.encode())
    for slots, text in ((message.inputs, inputs), (message.outputs, outputs)):
        for slot, names in _slots(text).items():
            slots.add(name=slot.encode(), variables=[name.encode() for name in names])
    codes = {field: code for code, field in VALUE_FIELDS.items()}
    for name, value in attributes.items():
        field = "ints" if isinstance(value, list) else _FIELDS[type(value)]
        stored = value.encode() if isinstance(value, str) else value
        message.attributes.add(name=name.encode(), code=codes[field], **{field: stored})
