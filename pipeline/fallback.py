"""Runs the operators that have no kernel of ours through `onnx.reference`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx

from tensortap.ops.tensors import Array
from tensortap.pipeline.graph import Node
from tensortap.pipeline.onnx_nodes import to_proto


@dataclass(frozen=True, slots=True)
class ReferenceKernel:
    proto: onnx.NodeProto
    opset: int

    @classmethod
    def of(cls, node: Node, schema: onnx.defs.OpSchema) -> Self:
        return cls(to_proto(node, schema), node.opset)

    def __call__(self, *inputs: Array | None) -> tuple[Array | None, ...]:
        from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

        helper, proto = onnx.helper, self.proto
        feeds = {name: x for name, x in zip(proto.input, inputs, strict=True) if x is not None}
        typed = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        wanted = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
        graph = helper.make_graph([proto], proto.op_type, typed, wanted)
        opsets = {"": onnx.defs.onnx_opset_version(), proto.domain: self.opset}
        results = iter(ReferenceEvaluator(graph, opsets=opsets).run(None, feeds))
        return tuple(np.asarray(next(results)) if name else None for name in proto.output)
