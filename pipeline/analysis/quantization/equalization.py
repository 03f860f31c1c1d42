"""Evens out the ranges of a tensor's channels, so that one scale suits them all.

Each channel is divided by a factor, which the weights that read it take on. Where no weights can
give or take a factor a Mul does, unless the scheme would round the tensor before that Mul too.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.quantization.products import Product
from tensortap.pipeline.analysis.quantization.quantizer import Quantizer
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.ir.sources import read_whole
from tensortap.pipeline.passes.rescaling.channels import Change, Rescaler, over_weight
from tensortap.pipeline.stats.ranges import Ranges

# Powers of each channel's range. At 1, every channel would end where calibration saw it end, and
# new data would be clipped in all of them.
_STRENGTHS, _DEPTHWISE_STRENGTHS, _RESULT_STRENGTH = (0.25, 0.5, 0.65), (0.5, 0.65, 0.8), 0.65
_MIN_SHARE = 1e-3  # a channel that is idle in calibration may not be so later
_MIN_GAIN = 1.1


def with_equal_inputs(quantizer: Quantizer) -> Graph:
    return _equalized(quantizer, _readers(quantizer))


def with_equal_results(quantizer: Quantizer) -> Graph:
    """For those that the scheme rounds, and that no product reads."""
    read = _readers(quantizer)
    return _equalized(quantizer, {name: [] for name in _results(quantizer) if name not in read})


def _readers(quantizer: Quantizer) -> dict[str, list[Product]]:
    readers = defaultdict[str, list[Product]](list)
    for product in (site.product for site in quantizer.sites.values()):
        if product.weight and product.operands[0] in quantizer.ranges:
            readers[product.operands[0]].append(product)
    return readers


def _results(quantizer: Quantizer) -> dict[str, Product]:
    results = quantizer.candidates.results
    products = (site.product for site in quantizer.sites.values() if site.product in results)
    return {results[p].tensor: p for p in products if results[p] in quantizer.sites[p.name].rounded}


def _equalized(quantizer: Quantizer, tensors: dict[str, list[Product]]) -> Graph:
    candidates, results = quantizer.candidates, _results(quantizer)
    rescaler, axes = Rescaler(quantizer.graph, candidates.facts), candidates.observed()
    may_add = "Mul" not in candidates.scheme.others
    for tensor, readers in tensors.items():
        shape, axis, seen = (
            candidates.facts.shapes.get(tensor),
            axes[tensor],
            quantizer.ranges[tensor],
        )
        if not (shape and axis is not None and seen.peak and len(seen.lows) == shape[axis] > 1):
            continue
        if (
            any(p.input_axis != axis for p in readers)
            or (factors := _factors(quantizer, seen, readers)) is None
        ):
            continue
        factors = factors.reshape(-1, *(1,) * len(shape[axis:][1:]))
        opset = (readers or [results[tensor]])[0].node.opset
        changes = rescaler.absorbing(tensor, 1 / factors)
        if changes and rescaler.uses(tensor) == len(readers):
            rescaler.apply(changes)
            even = tensor
        elif may_add and tensor not in results:
            even = rescaler.multiplied(tensor, 1 / factors, opset)
        elif may_add and changes:
            rescaler.apply(changes)
            rescaler.multiplied(even := rescaler.renamed(tensor), factors, opset, result=tensor)
        else:
            continue
        for product in readers:
            weights = quantizer.graph.weights[product.operands[1]].type.shape
            rescaler.redirect(product.name, 0, even)
            rescaler.apply(
                [
                    Change(
                        product.name, 1, over_weight(product.node, weights, factors, of_inputs=True)
                    )
                ]
            )
    return rescaler.graph()


def _factors(quantizer: Quantizer, seen: Ranges, readers: Sequence[Product]) -> Array | None:
    """Those that give the readers' results the least noise, by the variance of uniform rounding."""
    scheme = quantizer.candidates.scheme
    symmetric = scheme.symmetric or bool(scheme.weights)
    shares = _shares(seen, symmetric)
    if not readers:
        return np.asarray(shares**_RESULT_STRENGTH) if np.median(shares) < 0.5 else None
    layers = [_Weights(p, read_whole(quantizer.graph.weights[p.operands[1]])) for p in readers]

    def noise(factors: Array) -> float:
        low, high = (seen.lows / factors).min(), (seen.highs / factors).max()
        step = 0 if scheme.weights else (2 * max(-low, high) if symmetric else high - low) / 255
        return sum(layer.noise(factors, step, seen.mean_squares) for layer in layers)

    best = min(_trials(shares, layers), key=noise)
    return best if noise(best) * _MIN_GAIN < noise(np.ones_like(best)) else None


def _shares(seen: Ranges, symmetric: bool) -> Array:
    """The part of the tensor's range that each channel needs."""
    shares = seen.peaks / seen.peak
    if not symmetric and seen.low < 0 < seen.high:
        live = seen.peaks > 0
        below = np.median(-seen.lows[live] / (seen.highs - seen.lows)[live]).clip(0.02, 0.98)
        shares = np.maximum(-seen.lows / below, seen.highs / (1 - below))
    return np.asarray(np.maximum(shares / shares.max(), _MIN_SHARE))


def _trials(shares: Array, layers: Sequence["_Weights"]) -> Iterator[Array]:
    columns = np.max([layer.peaks.max(1).ravel() for layer in layers], 0)
    columns = np.maximum(columns / max(columns.max(), np.finfo(np.float32).tiny), _MIN_SHARE)
    is_depthwise = all(layer.squares.shape[1] == 1 for layer in layers)
    for strength in _DEPTHWISE_STRENGTHS if is_depthwise else _STRENGTHS:
        yield shares**strength
        yield shares**strength / columns ** (1 - strength)


class _Weights:
    """By group, output and input."""

    def __init__(self, product: Product, weights: Array) -> None:
        matrices = product.matrices(weights)
        self.peaks, self.taps = np.abs(matrices).max(-1), matrices.shape[-1]
        self.squares = np.square(matrices).sum((1, 3), np.float64)

    def noise(self, factors: Array, step: float, mean_squares: Array) -> float:
        grouped = factors.reshape(self.squares.shape)
        steps = (self.peaks * grouped[:, None].astype(np.float32)).max(-1).astype(np.float64) / 127
        energies = (mean_squares.reshape(grouped.shape) / grouped**2).sum(-1) * self.taps
        return float(step**2 * (self.squares * grouped**2).sum() + (steps**2).sum(-1) @ energies)
