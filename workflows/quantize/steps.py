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
from tensortap.workflows.quantize.trials import Trials

_log = logging.getLogger(__name__)
_MARGIN = 1.25
_MAX_SAMPLES = 32  # for the steps whose estimates gain little from more


class Step(NamedTuple):
    """`take` gives None where it has nothing to change. A step that makes the model smaller is
    kept unless it loses more than `allowance` dB.
    """

    name: str
    take: Callable[[Trials, Quantizer, Sequence[int]], Quantizer | None]
    allowance: float = 0.0


class Improved(NamedTuple):
    """`plain` is the model before any step, and `plain_snr_db` what it gave."""

    quantizer: Quantizer
    steps: list[StepResult]
    plain: Quantizer
    plain_snr_db: float


def improved(trials: Trials, plain: Quantizer) -> Improved:
    quantizer, results = plain, []
    best = first = _snr_db(trials, plain)
    _log.info(f"Minima and maxima give {best:.1f} dB.")
    for step in STEPS:
        if (tried := step.take(trials, quantizer, trials.fitting)) is None:
            continue
        snr_db = _snr_db(trials, tried)
        if kept := snr_db > best - step.allowance:
            quantizer, best = tried, snr_db
        results.append(StepResult(step.name, kept, snr_db))
        _log.info(f"{step.name.capitalize()}: {snr_db:.1f} dB, {'kept' if kept else 'dropped'}.")
    return Improved(quantizer, results, plain, first)


def _snr_db(trials: Trials, quantizer: Quantizer) -> float:
    (found,) = trials.judged(trials.model(quantizer.graph), [quantizer.numerics()], trials.choosing)
    return mean_snr_db(found)


def _rewriting(
    rewrite: Callable[[Quantizer], Graph],
    trials: Trials,
    quantizer: Quantizer,
    numbers: Sequence[int],
) -> Quantizer | None:
    graph, before = rewrite(quantizer), quantizer.graph
    is_same = (graph.layers, graph.weights) == (before.layers, before.weights)
    return None if is_same else trials.calibrated(graph, numbers)


def _setting(
    change: dict[str, Any], _: Trials, quantizer: Quantizer, __: Sequence[int]
) -> Quantizer | None:
    return replace(quantizer, **change) if quantizer.ranges else None


def _compensating(trials: Trials, quantizer: Quantizer, numbers: Sequence[int]) -> Quantizer | None:
    codes = {}
    for products in compensation.passes(quantizer):
        model = trials.samples.model.with_graph(compensation.probed(quantizer.graph, products))
        grams = dict[str, Array]()
        with one_blas_thread():
            for found in trials.each(model, _outputs, _spread(numbers)):
                for product, rows in zip(products, found, strict=True):
                    grams[product.name] = compensation.gram_of(rows) + grams.get(product.name, 0)
            for product in products:
                gram = grams.pop(product.name)
                codes[product.name] = compensation.compensated_codes(quantizer, product, gram)
    return replace(quantizer, codes=codes) if codes else None


def _outputs(case: Case, executor: Executor) -> list[Array]:
    run: Execution[Any] = execute(case.plan, case.feeds, [EXACT], {}, executor)
    return list(run.outputs[0].values())


def _correcting(trials: Trials, quantizer: Quantizer, numbers: Sequence[int]) -> Quantizer | None:
    sites = quantizer.sites.items()
    places = {name: biases.measured_at(site.product) for name, site in sites if site.product.bias}
    if not places:
        return None
    work = partial(biases.mean_errors, dict(places.values()), quantizer.numerics())
    errors = trials.total(quantizer.graph, work, _spread(numbers))
    return replace(quantizer, offsets={n: errors[x].offsets for n, (x, _) in places.items()})


def _spread(numbers: Sequence[int]) -> Sequence[int]:
    return numbers[:: -(-len(numbers) // _MAX_SAMPLES)]


STEPS = (
    Step(
        "fold norms and factors",
        partial(_rewriting, lambda x: folded(x.graph, x.candidates.facts)),
        allowance=1.0,
    ),
    Step("equalize inputs", partial(_rewriting, equalization.with_equal_inputs)),
    Step("equalize results", partial(_rewriting, equalization.with_equal_results)),
    Step("least-error ranges", partial(_setting, {"least_error": True})),
    Step("wider ranges", partial(_setting, {"margin": _MARGIN})),
    Step("compensate weight rounding", _compensating),
    Step("correct biases", _correcting),
)
