"""Says what makes a layer hard to quantize, from its calibration and its weights."""

import math
from collections.abc import Iterator

import numpy as np

from tensortap.pipeline.analysis.quantization.placement import unlike_parts
from tensortap.pipeline.analysis.quantization.products import Product
from tensortap.pipeline.analysis.quantization.quantizer import Quantizer
from tensortap.pipeline.ir.sources import read_whole
from tensortap.pipeline.stats.ranges import Ranges

_CHANNEL_GAP = 8.0  # a typical channel then has five of the eight bits
_CREST = 20.0
_WEIGHT_CREST = 8.0


def explanation(quantizer: Quantizer, product: Product, plain: Quantizer | None = None) -> str:
    """`plain` is the model before its channels were equalized."""
    found = list(_findings(quantizer, product))
    if plain and plain.graph is not quantizer.graph and (site := plain.sites.get(product.name)):
        before = plain.ranges.get(site.product.operands[0])
        now = quantizer.ranges.get(product.operands[0])
        if before and now and _channel_gap(before) >= max(_CHANNEL_GAP, 2 * _channel_gap(now)):
            found.append(
                f"before it was equalized, one channel of its input was "
                f"{_channel_gap(before):,.0f} times the others"
            )
    words = (
        "; ".join(found[:2]) or "none of its ranges is unusual, but its error reaches the outputs"
    )
    return f"{words[0].upper()}{words[1:]}."


def _findings(quantizer: Quantizer, product: Product) -> Iterator[str]:
    candidates, ranges = quantizer.candidates, quantizer.ranges
    for tensor in product.operands:
        if reason := quantizer.placement.masked.get(tensor):
            yield f"its input {tensor} cannot be quantized: {reason}"
            return
    if parts := unlike_parts(candidates.joined(product.operands[0]), ranges):
        yield f"the parts of its input share one scale: {parts}"
    tensors = [("input", name) for name in product.operands]
    site, result = quantizer.sites.get(product.name), candidates.results.get(product)
    if site and result and result in site.rounded:
        tensors.append(("result", result.tensor))
    for role, seen in ((role, ranges[name]) for role, name in tensors if name in ranges):
        typical = math.sqrt(seen.mean_squares.mean())
        if (gap := _channel_gap(seen)) >= _CHANNEL_GAP:
            yield f"one channel of its {role} is {gap:,.0f} times the others"
        elif typical and seen.peak >= _CREST * typical:
            yield f"a few values of its {role} are {seen.peak / typical:,.0f} times the typical one"
    if product.weight:
        rows = np.abs(product.matrices(read_whole(quantizer.graph.weights[product.weight])))
        peak, typical = rows.max((2, 3)).mean(), np.sqrt(np.square(rows).mean((2, 3))).mean()
        if typical and peak >= _WEIGHT_CREST * typical:
            yield f"its largest weights are {peak / typical:,.0f} times the typical one"


def _channel_gap(seen: Ranges) -> float:
    live = np.sort(seen.peaks[seen.peaks > 0])
    return float(live[-1] / np.median(live[:-1])) if len(live) > 1 else 1.0
