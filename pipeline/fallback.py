"""Runs the operators that have no kernel of ours through `onnx.reference`."""

import functools
import importlib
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
_PACKAGES = {
    "": "onnx.reference.ops",
    "ai.onnx.ml": "onnx.reference.ops.aionnxml",
    "ai.onnx.preview": "onnx.reference.ops.aionnx_preview",
    "ai.onnx.preview.training": "onnx.reference.ops.aionnx_preview_training",
}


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
        except Exception as error:  # of any kind, down to an image decoder's OSError
            reason = str(error).partition("\n")[0] or type(error).__name__
            raise ValueError(f"onnx.reference cannot run it: {reason}") from error
        return tuple(np.asarray(next(results)) if name else None for name in proto.output)


def reference_runs(schema: onnx.defs.OpSchema) -> bool:
    """Whether the operator works on tensors of numbers, and ONNX can both infer and run it."""
    for operand in (*schema.inputs, *schema.outputs):
        if not any(kind.startswith("tensor") and "string" not in kind for kind in operand.types):
            return False
    if not schema.has_type_and_shape_inference_function:
        return False
    if schema.has_function or schema.has_context_dependent_function:  # type: ignore[attr-defined]
        return True
    try:
        package = importlib.import_module(_PACKAGES[schema.domain])
        package.load_op(schema.domain, schema.name, schema.since_version)
    except (KeyError, NotImplementedError):
        return False
    return True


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
