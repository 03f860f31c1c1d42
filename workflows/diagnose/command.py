"""Which layers break a model in low precision, why, and the fix."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tensortap.ops.tensors import Array, is_float
from tensortap.pipeline.analysis.diagnosis.error_profile import PRECISIONS, ErrorProfile
from tensortap.pipeline.analysis.diagnosis.keep_list import KeepList, output_errors, passes
from tensortap.pipeline.analysis.diagnosis.summary import DiagnosisSummary, FixedModel
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.pipeline.stats.statistics import Statistics
from tensortap.pipeline.store.locations import located
from tensortap.pipeline.store.strict_json import to_json
from tensortap.pipeline.store.writer import check_writable, write_summary
from tensortap.workflows.diagnose.fix import destination, write_fixed
from tensortap.workflows.diagnose.result import Diagnosis
from tensortap.workflows.inputs.given import Given, given_arrays
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.declaration import takes
from tensortap.workflows.options.groups import Emulation, Inputs, Output, Placement, Splitting
from tensortap.workflows.options.paths import Place
from tensortap.workflows.placement import open_executor

_log = logging.getLogger(__name__)
_NEXT_TO_ZERO = 1e-3


@takes(Inputs, Emulation, Splitting, Placement, Output)
def diagnose(
    model: Place,
    inputs: Given = None,
    *,
    min_snr: float = 20.0,
    fix: Place | None = None,
    **keywords: Any,
) -> Diagnosis:
    """Run a model in float32 and in low precision, and find the layers that spoil its outputs.

    `inputs` are arrays by name, or files as `-i` takes them. The options are the flags of
    `tensortap diagnose`, and `client` is a Dask client to run on.
    """
    options, emulation = Inputs.of(keywords | {"inputs": inputs}), Emulation.of(keywords)
    splitting, placement, out = Splitting.of(keywords), Placement.of(keywords), Output.of(keywords)
    blocks, limit, overwrite = splitting.blocks, splitting.memory_limit, out.overwrite
    if not math.isfinite(min_snr):
        raise UserError(f"--min-snr must be a finite number of dB, not {min_snr}.")
    loaded = Model.load(model, emulation)
    location = None if out.output is None else located(out.output)
    fixed = None if fix is None else destination(fix, loaded, overwrite)
    if location is not None:
        check_writable(location, overwrite)
    given = given_arrays(loaded.graph, options)
    loaded = loaded.overridden_by(given)
    low = _low_precision(loaded, emulation)
    feeds = loaded.feeds(given, options)
    with closing(open_executor(placement)) as executor:
        parallelism = Parallelism(executor.thread_count(), blocks, limit and limit // PRECISIONS)
        bench = _Bench(feeds, executor, parallelism, min_snr)
        keep_list = bench.keep_list(loaded, low)
        warnings = list(_warnings(keep_list, [name for name in feeds if name not in given]))
        summary = keep_list.summary(loaded.name, loaded.target, warnings)
        if fixed is not None and keep_list.found is not None:
            summary = bench.fix(loaded, keep_list, fixed, summary)
    for warning in warnings:
        _log.warning(warning)
    if location is not None:
        write_summary(location, "diagnosis", to_json(summary), overwrite)
        _log.info(f"The diagnosis is stored in {location}")
    return Diagnosis(summary)


@dataclass(frozen=True, slots=True)
class _Bench:
    """The inputs and the machine, on which any model can be tried."""

    feeds: Mapping[str, Array]
    executor: Executor
    parallelism: Parallelism
    min_snr: float

    def keep_list(self, model: Model, numerics: Numerics) -> KeepList:
        plan = model.plan(self.feeds, self.parallelism, numerics)
        return KeepList.of(ErrorProfile(plan, self.feeds, numerics, self.executor), self.min_snr)

    def fix(
        self, model: Model, keep_list: KeepList, path: Path, summary: DiagnosisSummary
    ) -> DiagnosisSummary:
        """Write the model, and measure what the file itself gives."""
        low, written = replace(keep_list.profile.numerics, layers={}), model.as_written()
        if written is not model:
            # The file rounds what a fusion or a Paddle op does not, so more may have to be kept.
            kept = set(keep_list.layers)
            members = {n for layer in model.graph.layers if layer.name in kept for n in layer.names}
            parts = (layer.name for layer in written.graph.layers if layer.names[0] in members)
            keep_list = self.keep_list(written, low.keeping(parts))
        write_fixed(written, low.keeping(keep_list.layers), path)
        plan = Model(path, "host").plan(self.feeds, self.parallelism)
        outputs = keep_list.profile.outputs_of(plan, Numerics(saturate=low.saturate))
        verdict = "ok" if passes(outputs, self.min_snr) else "degraded"
        fixed = FixedModel(str(path), verdict, keep_list.layers)
        return replace(summary, fix=fixed, outputs_after=output_errors(outputs))


def _low_precision(model: Model, emulation: Emulation) -> Numerics:
    """By default the target's, or fp16 on a target that runs in float32."""
    numerics = model.numerics(emulation)
    if numerics.default.outputs is None and emulation.precision is not None:
        raise UserError("float32 is the reference. Give --precision fp16 or bf16 to diagnose.")
    if numerics.default.outputs is None:
        return model.numerics(replace(emulation, precision="fp16"))
    return numerics


def _warnings(keep_list: KeepList, filled: Sequence[str]) -> Iterator[str]:
    """What may make the verdict mislead."""
    profile = keep_list.profile
    if filled:
        yield (
            f"Filled inputs ({listing(filled)}) can hide a fault, or cause one that real data "
            "would not. Give real inputs with -i."
        )
    for name, values in profile.reference.items():
        found = Statistics.of(values)
        peak = max(map(abs, found.finite_range))
        if not is_float(values.dtype):
            if profile.outputs[name].noise and not profile.failure:
                yield f"The output {name!r} holds integers, and some changed. An SNR may hide that."
        elif found.nan or found.inf:
            yield f"The output {name!r} has NaN or infinity in float32 too. Check the inputs."
        elif peak < _NEXT_TO_ZERO:
            yield (
                f"The output {name!r} is next to zero in float32 (at most {peak:.3g}), so its SNR "
                "says little. Give inputs on which the model finds something."
            )
    if profile.failure:
        yield f"In {profile.numerics.precision} the model stops. {profile.failure}"
    if keep_list.found is None:
        yield "Two float32 runs differ, so no kept layers can help. Is a layer random?"
