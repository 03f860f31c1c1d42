"""Gives each tensor a name and a type of its own, where the file has only those of its buffer."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import onnx
from onnx import helper

from tensortap.pipeline.frontends.paddle.program import Program, Slots, Variable
from tensortap.pipeline.ir.graph import Layer, Node, reuse_alias
from tensortap.pipeline.ir.onnx_nodes import infer_outputs
from tensortap.pipeline.ir.sources import Source, small_value


def with_unique_names(program: Program) -> tuple[Program, dict[str, str]]:
    """The program with each name written once, and the buffer of each tensor that is renamed.

    A buffer is named after any one of its tensors, so all of them go by their aliases.
    """
    given = {*program.inputs, *program.weights}
    writes = Counter(n for op in program.ops for slot in op.outputs.values() for n in slot)
    latest, buffers, uses = dict[str, str](), dict[str, str](), Counter[str]()

    def renamed(slots: Slots) -> Slots:
        return {slot: tuple(latest.get(n, n) for n in names) for slot, names in slots.items()}

    ops = []
    for op in program.ops:
        inputs = renamed(op.inputs)
        for buffer in (name for slot in op.outputs.values() for name in slot):
            if writes[buffer] > 1 and buffer not in given:
                latest[buffer] = reuse_alias(buffer, uses[buffer])
                buffers[latest[buffer]] = buffer
                uses[buffer] += 1
        ops.append(replace(op, inputs=inputs, outputs=renamed(op.outputs)))
    outputs = tuple(latest.get(name, name) for name in program.outputs)
    return replace(program, ops=tuple(ops), outputs=outputs), buffers


class InferredVariables:
    """`variables` has the inputs, the weights, and the results of the layers that were added."""

    def __init__(self, inputs: Mapping[str, Variable], weights: Mapping[str, Source]) -> None:
        self.variables = {n: Variable(w.type.dtype, w.type.shape) for n, w in weights.items()}
        self.variables |= inputs
        self._types = {name: variable.type_proto() for name, variable in inputs.items()}

    def add(self, layer: Layer, weights: Mapping[str, Source], lod_levels: int) -> None:
        for node in layer.nodes:
            self._types |= self._infer(node, weights)
        for name in layer.written.intersection(layer.outputs):
            if (tensor := self._types[name].tensor_type).HasField("shape"):
                dims = (d.dim_value if d.HasField("dim_value") else -1 for d in tensor.shape.dim)
                dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
                self.variables[name] = Variable(dtype, tuple(dims), lod_levels)

    def _infer(self, node: Node, weights: Mapping[str, Source]) -> dict[str, onnx.TypeProto]:
        types, values = {}, {}
        for name in filter(None, node.inputs):
            if name in weights:
                kind = weights[name].type
                types[name] = Variable(kind.dtype, kind.shape).type_proto()
                if (value := small_value(weights[name])) is not None:
                    values[name] = value
            elif name in self._types:
                types[name] = self._types[name]
            elif not node.domain:
                raise ValueError(f"it reads {name!r} before anything writes it")
        if not node.domain:
            return infer_outputs(node, types, values)
        # A sequence op changes at most the number of rows. Any second result is its offsets.
        rows = onnx.TypeProto()
        rows.CopyFrom(types[node.inputs[0]])
        rows.tensor_type.shape.dim[0].Clear()
        offsets = helper.make_tensor_type_proto(onnx.TensorProto.INT64, [None])
        return dict(zip(node.outputs, (rows, offsets), strict=False))
