"""Puts a search's result into the summary: the causes, and what may make the verdict mislead."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensortap.pipeline.analysis.diagnosis.causes import conversion_causes, find_causes
from tensortap.pipeline.analysis.diagnosis.error_profile import ErrorProfile
from tensortap.pipeline.analysis.diagnosis.inner_faults import hazards
from tensortap.pipeline.analysis.diagnosis.summary import (
    ROUNDING,
    Cause,
    DiagnosisSummary,
    TensorError,
)
from tensortap.pipeline.analysis.quantization.explanations import explanation
from tensortap.pipeline.analysis.quantization.quantizer import Quantizer
from tensortap.pipeline.stats.deviation import Deviation
from tensortap.pipeline.stats.statistics import Statistics
from tensortap.workflows.diagnose.search import Found, Search
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.text import counted

_SPREAD_FROM = 4
_MAX_COUNTED = 5  # causes, each of which takes a run of every degraded sample


def summarise(search: Search, found: Found, dataset: str | None) -> DiagnosisSummary:
    (keep_list, before, after, earlier), samples = found, search.samples
    profile, model, numerics = keep_list.profile, samples.model, samples.numerics
    causes = find_causes(keep_list)
    if keep_list.found is None and model.reference:
        causes = conversion_causes(profile, model.reference.graph.weights)
    elif dataset is not None and not keep_list.stopped:
        causes = [*_with_counts(search, found, causes)]
    if samples.options.calibration:
        causes = [*_explained(causes, model.quantizer(samples.options))]
    declared = model.runs_as_declared(numerics)
    more_layers = [*keep_list.more_layers()]
    return DiagnosisSummary(
        model=model.name,
        target=model.target,
        precision=declared or numerics.precision,
        overflow=numerics.overflow,
        min_snr_db=search.judge.min_snr,
        warnings=[*samples.warnings(before), *_warnings(model, found)],
        verdict=before.judgement.verdict,
        outputs=before.judgement.outputs(model.graph.outputs),
        causes=causes,
        spread=sum(cause.kind == ROUNDING for cause in causes) >= _SPREAD_FROM,
        keep_fp32=keep_list.layers,
        minimal=keep_list.found is not None and keep_list.found.minimal,
        experiments=earlier + profile.experiments,
        outputs_after=after.judgement.outputs(model.graph.outputs),
        hazards=hazards(profile, keep_list.layers),
        tensors=[_tensor_error(profile, name) for name in profile.errors],
        arithmetic=numerics.arithmetic_name,
        as_declared=declared is not None,
        reference=model.reference.name if model.reference else None,
        dataset=dataset,
        samples=before.judgement.samples,
        degraded_samples=before.judgement.degraded_samples,
        worst_sample=samples.name_of(before.worst[0][1]) if before.worst else None,
        failed=before.failed,
        more_layers=more_layers,
        keep_patterns=model.layer_names().shortened(keep_list.layers),
        stopped=keep_list.stopped,
    )


def _explained(causes: Sequence[Cause], quantizer: Quantizer) -> Iterator[Cause]:
    """With what the calibration shows of the product that each is, or follows."""
    sites = quantizer.sites.values()
    products = {access.layer: site.product for site in sites for access in site.rounded}
    for cause in causes:
        if (product := products.get(cause.layer)) and cause.kind in (ROUNDING, "amplification"):
            cause = replace(cause, kind="quantization", explanation=explanation(quantizer, product))
        yield cause


def _with_counts(search: Search, found: Found, causes: Sequence[Cause]) -> Iterator[Cause]:
    """How many of the degraded samples each cause spoils by itself."""
    samples, kept = search.samples, set(found.keep_list.added)
    for number, cause in enumerate(causes):
        count: int | None = found.before.judgement.degraded_samples
        if count and len(causes) > 1:
            others = samples.numerics.keeping(
                kept - {cause.layer, *cause.kept_with, *cause.repeated_in}
            )
            count = None
            if number < _MAX_COUNTED:
                count = search.judged(
                    samples.model, others, found.before
                ).judgement.degraded_samples
        yield replace(cause, samples=count)


def _warnings(model: Model, found: Found) -> Iterator[str]:
    profile, after = found.keep_list.profile, found.after.judgement
    yield from model.verdict_warnings(profile.numerics)
    exact = profile.cases[0].reference
    for name, values in exact.outputs.items() if exact else ():
        seen, record = Statistics.of(values), found.before.judgement.counted[name]
        if seen.nan or seen.inf:
            yield f"The output {name!r} has NaN or infinity in float32 too. Check the inputs."
        for part in record.parts:
            if part.next_to_zero and part.snr_db < profile.judge.min_snr:
                yield (
                    f"The part [{part.start}:{part.stop}] of {name!r} on axis {part.axis} is next "
                    "to zero in float32, and is not judged. Give inputs on which it is not."
                )
    if found.keep_list.stopped:
        yield "The search was stopped early, so fewer layers may do."
    if profile.failure:
        yield f"In low precision the model stops. {profile.failure}"
    if exact and any(x.size and (x != x).all() for x in exact.outputs.values()):
        yield "No kept layers can help an output that is all NaN in float32."
    elif found.keep_list.found is None and model.reference:
        yield (
            "Even in float32 the model differs from its reference, so the conversion did the "
            f"damage. Diagnose {model.reference.name} with --fix, or compare the two."
        )
    elif found.keep_list.found is None:
        yield "Two float32 runs differ, so no kept layers can help. Is a layer random?"
    elif not after.ok:
        yield f"The search stopped with {counted(after.degraded_samples, 'sample')} still degraded."


def _tensor_error(profile: ErrorProfile, name: str) -> TensorError:
    (accumulated, local, storage), layer = profile.errors[name], profile.wiring.writers[name]
    peak = storage.peak if name in profile.roundings else None
    snr, cosine, error = (None, None, None) if profile.failure else _metrics(accumulated)
    op = profile.wiring.layers[layer].op
    return TensorError(name, layer, op, peak, snr, cosine, error, *_metrics(local))


def _metrics(deviation: Deviation) -> tuple[float, float, float]:
    return deviation.snr_db, deviation.cosine, deviation.max_abs_error
