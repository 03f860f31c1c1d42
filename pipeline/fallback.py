"""Runs the operators that have no kernel of ours through `onnx.reference`."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import onnx
from onnx import helper

from tensortap.ops.tensors import Array, DType
from tensortap.pipeline.graph import Node
from tensortap.pipeline.onnx_nodes import to_proto

if TYPE_CHECKING:
    from onnx.reference import ReferenceEvaluator

_EVALUATORS_KEPT = 1024


@dataclass(frozen=True, slots=True)
class ReferenceKernel:
    """`node` is serialised, which makes this hashable and lets each worker keep its evaluators."""

    node: bytes
    opset: int

    @classmethod
    def of(cls, node: Node, schema: onnx.defs.OpSchema) -> Self:
        return cls(to_proto(node, schema).SerializeToString(), node.opset)

    def __call__(self, *inputs: Array | None) -> tuple[Array | None, ...]:
        given = [x for x in inputs if x is not None]
        try:
            evaluator, proto = _evaluator(self, tuple((x.dtype, x.ndim) for x in given))
            # Copies, since some of its operators write to their inputs.
            feeds = dict(zip(filter(None, proto.input), map(np.array, given), strict=True))
            results = iter(evaluator.run(None, feeds))
        except (AssertionError, AttributeError, ImportError, KeyError, RuntimeError) as error:
            reason = str(error).partition("\n")[0] or type(error).__name__
            raise ValueError(f"onnx.reference cannot run it: {reason}") from error
        return tuple(np.asarray(next(results)) if name else None for name in proto.output)


@functools.lru_cache(_EVALUATORS_KEPT)
def _evaluator(
    kernel: ReferenceKernel, types: tuple[tuple[DType, int], ...]
) -> tuple["ReferenceEvaluator", onnx.NodeProto]:
    """Operators that ONNX defines as functions are expanded for their inputs' types and ranks."""
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    proto = onnx.NodeProto.FromString(kernel.node)
    typed = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), [None] * ndim)
        for name, (dtype, ndim) in dict(zip(filter(None, proto.input), types, strict=True)).items()
    ]
    wanted = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    graph = helper.make_graph([proto], proto.op_type, typed, wanted)
    opsets = {"": onnx.defs.onnx_opset_version(), proto.domain: kernel.opset}
    return ReferenceEvaluator(graph, opsets=opsets), proto
