"""Gathers what the report says of each layer of the written model."""

from collections.abc import Collection, Iterator
from functools import partial

from tensortap.ops.formats.floats import FP32
from tensortap.pipeline.analysis.quantization.explanations import explanation
from tensortap.pipeline.analysis.quantization.summary import LayerResult
from tensortap.pipeline.analysis.quantization.usage import deviations, grid_uses
from tensortap.workflows.quantize.raising import Raising
from tensortap.workflows.quantize.steps import Improved
from tensortap.workflows.quantize.trials import Trials, spread

_MAX_SAMPLES = 8


def layer_results(
    trials: Trials, found: Improved, raising: Raising, raised: Collection[str]
) -> Iterator[LayerResult]:
    quantizer, numerics = found.quantizer, raising.numerics(raised)
    products, numbers = quantizer.candidates.products, spread(trials.held_out, _MAX_SAMPLES)
    results = [product.result.tensor for product in products]
    errors = trials.total(quantizer.graph, partial(deviations, results, numerics), numbers)
    uses = trials.total(quantizer.graph, partial(grid_uses, numerics), numbers)
    total = sum(raising.noises.values())
    for step, product in enumerate(products):
        name, use = product.name, uses.get(product.operands[0])
        is_quantized = name in quantizer.sites and name not in raised
        is_kept = product.layer in quantizer.candidates.kept
        yield LayerResult(
            name,
            quantizer.format_name(product) if is_quantized else FP32.name,
            raising.noises.get(name, 0.0) / total,
            product.macs,
            product.layer.op,
            step,
            errors[product.result.tensor].snr_db,
            use.clipped if use and is_quantized else None,
            "--keep-fp32 names it." if is_kept else explanation(quantizer, product, found.plain),
        )
