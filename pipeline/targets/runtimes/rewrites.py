"""What each runtime's converter folds and fuses, and which operators it leaves in float32."""

import functools
from dataclasses import replace

from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.passes.folding import (
    CONVOLUTION,
    fold_batch_norm,
    fold_bias,
    fold_weight_views,
)
from tensortap.pipeline.passes.patterns import (
    Op,
    Pattern,
    Tensor,
    Weight,
    fuse,
    one_node,
    rewriting,
)
from tensortap.pipeline.targets.target import Rewrite

_REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)


def _op(ops: str, *inputs: Pattern, name: str = "") -> Op:
    """Its other inputs are weights."""
    return Op((), inputs, Weight(), any_order=True, where=one_node(*ops.split()), name=name)


def _in_float32(ops: str) -> Rewrite:
    return functools.partial(_unrounded, frozenset(ops.split()))


def _unrounded(ops: frozenset[str], graph: Graph) -> Graph:
    """Such a layer's result is rounded by the next one that computes in fp16."""
    layers = (
        replace(layer, rounds=False) if ops.issuperset(node.op for node in layer.nodes) else layer
        for layer in graph.layers
    )
    return replace(graph, layers=tuple(layers))


_X = Tensor("x")
_CENTRED = _op("Sub", _X, _op("ReduceMean", _X), name="centred")
_DEVIATION = _op("Sqrt", _op("Add", _op("ReduceMean", _op("Pow Mul", _CENTRED))))
_SWISH = fuse(_op("Mul", _X, _op("Sigmoid", _X)), "Swish")
_HARD_SWISH = fuse(_op("Div Mul", _op("Mul", _X, _op("Clip", _op("Add", _X)))), "HardSwish")
_IN_ALL = (
    fold_bias,
    fold_batch_norm,
    fuse(_op("Relu Clip", CONVOLUTION)),
    fuse(_op("Div", _CENTRED, _DEVIATION), "LayerNorm"),
    fuse(_op("Add", _op("Mul", Op("LayerNorm")))),
)

MNN = (fold_weight_views, rewriting(*_IN_ALL, _SWISH), _in_float32(_REDUCTIONS))
NCNN = (
    fold_weight_views,
    rewriting(*_IN_ALL, _SWISH, _HARD_SWISH),
    _in_float32(f"{_REDUCTIONS} Softplus"),
)
ORT = (
    fold_weight_views,
    rewriting(*_IN_ALL),
    _in_float32(f"""{_REDUCTIONS} BatchNormalization ConvTranspose Exp HardSigmoid
        InstanceNormalization Log Pow Reciprocal Resize Sigmoid Softplus Sqrt Tanh"""),
)
