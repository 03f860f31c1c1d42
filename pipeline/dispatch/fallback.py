"""Runs the operators that have no kernel of ours through `onnx.reference`.

It implements most operators at their newest opset alone, and some forms of them wrongly. Such a
node is converted first, or refused. `tests/conformance/test_fallback.py` finds them.
"""

import functools
import importlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import onnx
from onnx import helper

from tensortap.ops.tensors import Array, DType
from tensortap.pipeline.ir.graph import Node
from tensortap.pipeline.ir.onnx_nodes import schema_of, to_proto

if TYPE_CHECKING:
    from onnx.reference import ReferenceEvaluator

_EVALUATORS_KEPT = 1024
# These take integers too, and `onnx.reference` would round their coefficients to that type.
_IN_FLOAT = ("Classifier", "Regressor", "Scaler")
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
    in_float: bool

    @classmethod
    def of(cls, node: Node, schema: onnx.defs.OpSchema) -> Self:
        proto = to_proto(_converted(node), schema)
        return cls(proto.SerializeToString(), node.opset, node.op.endswith(_IN_FLOAT))

    def __call__(self, *inputs: Array | None) -> tuple[Array | None, ...]:
        given = [x for x in inputs if x is not None]
        if self.in_float:
            given = [x.astype(np.float32) if x.dtype.kind == "i" else x for x in given]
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
    if schema.deprecated or not _takes_numbers((*schema.inputs, *schema.outputs)):
        return False
    if schema.has_function or schema.has_context_dependent_function:  # type: ignore[attr-defined]
        return True
    try:
        package = importlib.import_module(_PACKAGES[schema.domain])
        package.load_op(schema.domain, schema.name, schema.since_version)
    except (KeyError, NotImplementedError):
        return False
    return True


def _takes_numbers(operands: Iterable[onnx.defs.OpSchema.FormalParameter]) -> bool:
    return all(
        any(kind.startswith("tensor") and "string" not in kind for kind in operand.types)
        for operand in operands
    )


def refused_form(node: Node) -> str | None:
    """Names the form of the operator, if we cannot hold its result or `onnx.reference` is wrong."""
    given = node.attributes
    if (schema := schema_of(node)) and not _takes_numbers(schema.outputs):
        return "whose output is not a tensor of numbers"
    transform = given.get("post_transform") or "NONE"
    match node.op:
        case "BatchNormalization" if node.opset < 14:
            return "in training mode"
        case "LabelEncoder" if node.opset >= 4 and any(
            key != key for key in (*given.get("keys_floats", ()), *given.get("keys_tensor", ()))
        ):
            return "with NaN as a key"
        case "LinearClassifier" if len(given.get("intercepts", ())) == 1:
            return None if transform == "LOGISTIC" else "with one score and no LOGISTIC transform"
        case "TreeEnsembleClassifier" if len(set(given.get("class_ids", ()))) == 1:
            # Runtimes take one score as a probability if no weight is negative, else as a logit.
            weights = given.get("class_weights", given.get("class_weights_as_tensor", ()))
            fitting = "NONE" if min(weights, default=0) >= 0 else "LOGISTIC"
            return None if transform == fitting else f"with one score and the transform {transform}"
        case "TreeEnsemble" if transform != "NONE":
            return "with a post_transform"
        case "TreeEnsemble" | "TreeEnsembleRegressor" if given.get("n_targets", 1) > 1:
            extreme = given.get("aggregate_function") in ("MIN", "MAX", 2, 3)
            return "with MIN or MAX over several targets" if extreme else None
    return None


def _converted(node: Node) -> Node:
    """With the attributes that make `onnx.reference` compute what the node means."""
    given = dict(node.attributes)
    if node.op == "RoiAlign" and node.opset < 16:
        given["coordinate_transformation_mode"] = "output_half_pixel"
    elif node.op == "LinearRegressor":
        given.setdefault("intercepts", (0.0,))
    elif node.op in ("TreeEnsembleClassifier", "TreeEnsembleRegressor"):
        count = len(given.get("nodes_modes", ()))
        given.setdefault("nodes_missing_value_tracks_true", (0,) * count)
        if "base_values_as_tensor" in given:  # which it ignores
            given["base_values"] = tuple(given.pop("base_values_as_tensor").tolist())
    elif node.op == "TfIdfVectorizer" and (columns := given.get("ngram_indexes")):
        # It needs weights, and in the order of the output's columns, not the pool's.
        weights = dict(zip(columns, given.get("weights", ()), strict=False))
        given["weights"] = tuple(weights.get(column, 1.0) for column in range(max(columns) + 1))
    return replace(node, attributes=given)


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
