"""The steps that may improve a quantized model, each kept only if the outputs gain."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.quantization import biases, compensation, equalization
from tensortap.pipeline.analysis.quantization.folding import folded
from tensortap.pipeline.analysis.quantization.quantizer import Quantizer
from tensortap.pipeline.analysis.quantization.ranking import mean_snr_db
from tensortap.pipeline.analysis.quantization.summary import StepResult
from tensortap.pipeline.analysis.verdict.cases import EXACT, Case
from tensortap.pipeline.engine.execution import Execution, execute
from tensortap.pipeline.engine.executors import Executor, one_blas_thread
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.ir.sources import forget_weights
from tensortap.workflows.quantize.trials import Trials, spread

_log = logging.getLogger(__name__)
_SATURATED_DB = 60.0  # more than 8 bits can give, unless the outputs are stuck at 0 and 1
_MAX_SAMPLES = 32  # for the steps whose estimates gain little from more


class Step(NamedTuple):
    """`take` gives None where it has nothing to change. A step that makes the model smaller is
    kept unless it loses more than `allowance` dB.
    """

    name: str
    take: Callable[[Trials, Quantizer], Quantizer | None]
    allowance: float = 0.0


class Improved(NamedTuple):
    """`plain` is the model before any step, and `plain_snr_db` what it gave."""

    quantizer: Quantizer
    steps: list[StepResult]
    plain: Quantizer
    plain_snr_db: float


def improved(trials: Trials, plain: Quantizer) -> Improved:
    quantizer, results = plain, dict[str, StepResult]()
    if (first := _snr_db(trials, plain)) > _SATURATED_DB:
        trials.is_saturated = True
        first = _snr_db(trials, plain)
    best = first
    _log.info(f"Minima and maxima give {best:.1f} dB.")
    for step in STEPS:
        earlier = results.get(step.name)
        if (earlier and earlier.kept) or (tried := step.take(trials, quantizer)) is None:
            continue
        snr_db = _snr_db(trials, tried)
        if kept := snr_db > best - step.allowance:
            quantizer, best = tried, snr_db
        results.pop(step.name, None)
        results[step.name] = StepResult(step.name, kept, snr_db)
        _log.info(f"{step.name.capitalize()}: {snr_db:.1f} dB, {'kept' if kept else 'dropped'}.")
    return Improved(quantizer, list(results.values()), plain, first)


def _snr_db(trials: Trials, quantizer: Quantizer) -> float:
    forget_weights()
    (found,) = trials.measured(
        trials.model(quantizer.graph), [quantizer.numerics()], trials.choosing
    )
    return mean_snr_db(found)


def _rewriting(
    rewrites: Sequence[Callable[[Quantizer], Graph]], trials: Trials, quantizer: Quantizer
) -> Quantizer | None:
    new = quantizer
    for rewrite in rewrites:
        graph = rewrite(new)
        if (graph.layers, graph.weights) != (new.graph.layers, new.graph.weights):
            new = replace(trials.calibrated(graph), trims=quantizer.trims)
    if new is quantizer:
        return None
    return _compensating(trials, new) if quantizer.codes else new


def _trimming(_: Trials, quantizer: Quantizer) -> Quantizer | None:
    new = replace(quantizer, trims=True)
    return None if new.grids == quantizer.grids else new


def _setting(change: dict[str, Any], _: Trials, quantizer: Quantizer) -> Quantizer | None:
    return None if quantizer.candidates.scheme.weights else replace(quantizer, **change)


def _compensating(trials: Trials, quantizer: Quantizer) -> Quantizer | None:
    codes = {}
    for products in compensation.passes(quantizer):
        model = trials.samples.model.with_graph(compensation.probed(quantizer.graph, products))
        grams = dict[str, Array]()
        with one_blas_thread():
            for found in trials.each(model, _outputs, spread(trials.fitting, _MAX_SAMPLES)):
                for product, rows in zip(products, found, strict=True):
                    grams[product.name] = compensation.gram_of(rows) + grams.get(product.name, 0)
            for product in products:
                gram = grams.pop(product.name)
                codes[product.name] = compensation.compensated_codes(quantizer, product, gram)
    return replace(quantizer, codes=codes) if codes else None


def _outputs(case: Case, executor: Executor) -> list[Array]:
    run: Execution[Any] = execute(case.plan, case.feeds, [EXACT], {}, executor)
    return list(run.outputs[0].values())


def _correcting(trials: Trials, quantizer: Quantizer) -> Quantizer | None:
    sites = quantizer.sites.items()
    places = {name: biases.measured_at(site.product) for name, site in sites if site.product.bias}
    if not places:
        return None
    work = partial(biases.mean_errors, dict(places.values()), quantizer.numerics())
    errors = trials.total(quantizer.graph, work, spread(trials.fitting, _MAX_SAMPLES))
    return replace(quantizer, offsets={n: errors[x].offsets for n, (x, _) in places.items()})


_EQUALIZATIONS = equalization.with_equal_inputs, equalization.with_equal_results
# Equalizing does best after these two. Until then other noise may hide their own gain, so they get
# a second try.
_AROUND_EQUALIZING = (
    Step("trim saturated ranges", _trimming),
    Step("compensate weight rounding", _compensating),
)
STEPS = (
    Step(
        "fold norms and factors",
        partial(_rewriting, [lambda x: folded(x.graph, x.candidates.facts)]),
        allowance=1.0,
    ),
    *_AROUND_EQUALIZING,
    Step("equalize channels", partial(_rewriting, _EQUALIZATIONS)),
    *_AROUND_EQUALIZING,
    Step("widen ranges", partial(_setting, {"margin": 1.15})),
    Step("least-error ranges", partial(_setting, {"least_error": True, "margin": 1.25})),
    Step("correct biases", _correcting),
)
