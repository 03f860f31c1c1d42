"""A model in int8 that is measured, and not assumed, to be good enough."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensortap.pipeline.analysis.quantization.folding import prepared
from tensortap.pipeline.analysis.quantization.summary import QuantizationSummary, SparedTensor
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.export.writer import data_file, write_onnx
from tensortap.pipeline.numerics.policy import INT8, Numerics
from tensortap.pipeline.store.atomic import replacing
from tensortap.pipeline.store.locations import located
from tensortap.pipeline.store.strict_json import to_json
from tensortap.pipeline.store.writer import check_writable
from tensortap.pipeline.targets.schemes import Scheme
from tensortap.pipeline.targets.table import find_target
from tensortap.workflows.inputs.calibration import calibrate, store_calibration
from tensortap.workflows.inputs.destination import check_model_destination
from tensortap.workflows.inputs.judging import Samples
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.declaration import takes
from tensortap.workflows.options.groups import (
    Deployment,
    Emulation,
    Filling,
    Metrics,
    Placement,
    Preprocessing,
    Quantizing,
    Splitting,
)
from tensortap.workflows.options.paths import Place
from tensortap.workflows.placement import open_executor
from tensortap.workflows.quantize.raising import Raising
from tensortap.workflows.quantize.result import Quantization
from tensortap.workflows.quantize.steps import improved
from tensortap.workflows.quantize.summarising import layer_results
from tensortap.workflows.quantize.trials import Trials
from tensortap.workflows.text import counted

_log = logging.getLogger(__name__)
_FEW_SAMPLES = 16


@takes(Quantizing, Preprocessing, Filling, Deployment, Metrics, Splitting, Placement)
def quantize(model: Place, dataset: Place, output: Place, **keywords: Any) -> Quantization:
    """Calibrate a model on a dataset, write it to `output` with Q/DQ pairs, and check that file.

    The options are the flags of `tensortap quantize`, and `client` is a Dask client to run on.
    """
    options, emulation = Quantizing.of(keywords), Emulation.of(keywords)
    placement, loaded = Placement.of(keywords), Model.load(model, emulation)
    scheme, judge = _scheme(loaded, emulation, options), loaded.judge(Metrics.of(keywords))
    path = check_model_destination(output, [loaded], options.overwrite, "-o")
    if location := options.store and located(options.store):
        check_writable(location, options.overwrite)
    kept = loaded.members_of(loaded.numerics(replace(emulation, scheme=None)).kept)
    samples = Samples(loaded.as_written(), str(dataset), keywords, lambda _: Numerics())
    with closing(open_executor(placement)) as executor:
        trials = Trials(samples, scheme, kept, judge, executor)
        summary = _quantized(trials, path, options.min_int8, str(dataset), loaded.target)
        if location:
            ranges = calibrate(samples, executor, trials.usable)
            store_calibration(location, loaded, ranges, to_json(summary), options.overwrite)
            _log.info(f"The calibration and the result are stored in {location}")
    for warning in summary.warnings:
        _log.warning(warning)
    return Quantization(summary)


def _scheme(model: Model, emulation: Emulation, options: Quantizing) -> Scheme:
    model.refuse_quantized()
    if options.weights and emulation.scheme:
        raise UserError("--weights quantizes no inputs, so it has no scheme. Leave out --scheme.")
    return (
        Scheme("weights", weights=options.weights) if options.weights else model.scheme(emulation)
    )


def _quantized(
    trials: Trials, path: Path, min_share: float, dataset: str, target: str
) -> QuantizationSummary:
    samples, original = trials.samples, trials.samples.model
    plain = trials.calibrated(prepared(original.graph, trials.facts(original.graph)))
    if not plain.sites:
        raise UserError(
            f"{original.name} has nothing to quantize: no convolution or matrix product in float32"
            f"{' with weights' * bool(trials.scheme.weights)}, outside control flow, that is not "
            "kept and whose inputs are finite."
        )
    found = improved(trials, plain)
    quantizer, raising = found.quantizer, Raising(trials, found.quantizer)
    raised = raising.raised(min_share)
    layers = sorted(layer_results(trials, found, raising, raised), key=lambda x: -x.noise_share)
    with replacing(path) as draft:
        write_onnx(quantizer.graph, raising.numerics(raised), draft, original.defaults)
        file = Model(draft, original.target).overridden_by(original.defaults)
        file = file.judged_against(original)
        outcome = samples.judged(file, Numerics(), trials.judge, trials.executor, trials.held_out)
    share, outcome.failed = raising.share(raised), trials.failed + outcome.failed
    return QuantizationSummary(
        model=original.name,
        dataset=dataset,
        path=str(path),
        bytes=sum(x.stat().st_size for x in (path, data_file(path)) if x.exists()),
        scheme=trials.scheme.name,
        weights=trials.scheme.weights,
        verdict=outcome.judgement.verdict,
        outputs=outcome.judgement.outputs(original.graph.outputs),
        int8_share=0.0 if trials.scheme.weights else share,
        quantized_share=share,
        min_int8=min_share,
        plain_snr_db=found.plain_snr_db,
        steps=found.steps,
        layers=layers,
        trade_offs=raising.trade_offs,
        spared=[SparedTensor(*pair) for pair in quantizer.placement.spared.items()],
        fitting_samples=len(trials.fitting),
        choosing_samples=len(trials.choosing),
        held_out=[str(samples.name_of(number)) for number in trials.held_out],
        degraded_samples=outcome.judgement.degraded_samples,
        failed=outcome.failed,
        warnings=[
            *original.cut_warnings(),
            *samples.warnings(outcome),
            *_warnings(trials, share, min_share, target),
        ],
    )


def _warnings(trials: Trials, share: float, min_share: float, target: str) -> Iterator[str]:
    if len(trials.usable) < _FEW_SAMPLES:
        yield (
            f"The ranges come from {counted(len(trials.fitting), 'sample')} and the verdict from "
            f"{len(trials.held_out)}, which says little of other inputs. Give 32 or more."
        )
    if share < min_share - 1e-9:
        yield (
            f"Only {share:.1%} of the work can be quantized, and --min-int8 is {min_share:g}. The "
            "rest is kept, is in control flow or another type, or has inputs that are not finite."
        )
    if (precision := find_target(target).precision) != "fp32":
        yield (
            f"What is not in {INT8} was judged in float32, and {target} runs it in {precision}. "
            f"Check that with: diagnose FILE --reference MODEL --target {target} --precision "
            f"{precision}."
        )
