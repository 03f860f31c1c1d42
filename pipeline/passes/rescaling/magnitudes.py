"""How large and how small a tensor's values are, and what a layer makes of them inside."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tensortap.ops.tensors import FLOAT32, Array
from tensortap.pipeline.ir.graph import Graph, Node
from tensortap.pipeline.ir.sources import Source, small_blocks
from tensortap.pipeline.passes.rescaling.homogeneity import OUT, SCALE_BLIND_NORMS, VARIANCE

# Winograd's F(4,3) transforms a tile by rows and by columns, each with coefficients that add up
# to 10. Its sums over channels cancel in the last transform, and so are larger than the output.
_WINOGRAD_INPUT_GROWTH = 100
_WINOGRAD_OUTPUT_GROWTH = 32
_DIVISORS = {"Div": 1, "Reciprocal": 0, "Sqrt": 0, "BatchNormalization": VARIANCE}


class Magnitude(NamedTuple):
    """Of the finite values of a float32 tensor. `size` is the largest that the tensor has had."""

    peak: float = 0.0
    least: float = math.inf
    squares: float = 0.0
    values: int = 0
    size: int = 0

    @classmethod
    def of(cls, block: Array, size: int) -> "Magnitude":
        finite = np.abs(block[np.isfinite(block)])
        peak, least = finite.max(initial=0), finite.min(initial=math.inf)
        squares = np.square(finite, dtype=np.float64).sum()
        return cls(float(peak), float(least), float(squares), finite.size, size)

    @classmethod
    def of_source(cls, source: Source) -> "Magnitude":
        blocks = small_blocks(source.type)
        parts = (cls.of(source.read(block), source.type.size) for block in blocks)
        return functools.reduce(cls.merge, parts)

    def merge(self, following: "Magnitude") -> "Magnitude":
        return Magnitude(
            max(self.peak, following.peak),
            min(self.least, following.least),
            self.squares + following.squares,
            self.values + following.values,
            max(self.size, following.size),
        )

    @property
    def rms(self) -> float:
        return math.sqrt(self.squares / self.values) if self.values else 0.0


class InnerPeak(NamedTuple):
    """A value inside a node, which grows as a `power` of the factor of one of its operands."""

    operand: int
    peak: float
    power: int = 1


def weight_magnitudes(graph: Graph) -> dict[str, Magnitude]:
    floats = ((name, w) for name, w in graph.weights.items() if w.type.dtype == FLOAT32)
    return {name: Magnitude.of_source(source) for name, source in floats}


def inner_peaks(
    node: Node, weights: Mapping[str, Source], magnitudes: Mapping[str, Magnitude]
) -> Iterator[InnerPeak]:
    """Estimates for the runtime that fares worst, whichever the target is."""
    x, y = magnitudes.get(node.inputs[0]), magnitudes.get(node.outputs[0])
    if node.domain or not (x and y and y.size):
        return
    if node.op == "Conv" and _suits_winograd(node, weights):
        yield InnerPeak(0, x.peak * _WINOGRAD_INPUT_GROWTH)
        yield InnerPeak(OUT, y.peak * _WINOGRAD_OUTPUT_GROWTH)
    elif node.op in ("GlobalAveragePool", "ReduceMean"):
        yield InnerPeak(OUT, y.peak * x.size / y.size)
    elif node.op == "AveragePool":
        yield InnerPeak(OUT, y.peak * math.prod(node.attributes["kernel_shape"]))
    elif node.op == "ReduceL2":
        yield InnerPeak(OUT, y.peak**2, 2)
    elif node.op in SCALE_BLIND_NORMS or node.op == "LpNormalization":
        is_by_row = node.op in ("LayerNormalization", "RMSNormalization")
        terms = magnitudes.get(node.inputs[1], Magnitude()).size if is_by_row else 1
        yield InnerPeak(0, max(x.peak**2, terms * x.rms**2), 2)


def divisor_of(node: Node) -> int | None:
    """The input whose smallest value counts as much as its largest."""
    return None if node.domain else _DIVISORS.get(node.op)


def _suits_winograd(conv: Node, weights: Mapping[str, Source]) -> bool:
    filters = weights.get(conv.inputs[1])
    steps = {*conv.attributes.get("strides", ()), *conv.attributes.get("dilations", ())}
    is_dense = steps <= {1} and conv.attributes.get("group", 1) == 1
    return is_dense and filters is not None and filters.type.shape[2:] == (3, 3)
