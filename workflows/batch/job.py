"""A job, ready to run: its samples in fixed shards, and how one sample is computed."""

import importlib.metadata
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from tensortap.pipeline.analysis.profile.batch_statistics import BatchStatistics, SampleRecord
from tensortap.pipeline.analysis.transdata.planned import summarise_plan
from tensortap.pipeline.analysis.transdata.summary import TransDataSummary
from tensortap.pipeline.analysis.verdict.cases import EXACT, Case, Reference
from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.analysis.verdict.origins import origins
from tensortap.pipeline.analysis.verdict.records import Failure
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Threads
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.ir.fingerprint import fingerprint
from tensortap.pipeline.runtime.records import DeviationTap, Records, StatisticsTap, Tap
from tensortap.pipeline.store.locations import located
from tensortap.pipeline.targets.target import HOST
from tensortap.workflows.batch.settings import Settings, anchored
from tensortap.workflows.inputs.calibration import with_calibration
from tensortap.workflows.inputs.datasets import Dataset, Sample
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.inputs.sampling import Sampler
from tensortap.workflows.options.groups import Judging, Preprocessing, RunOptions

_log = logging.getLogger(__name__)
_IMAGE_KEYS = ("size", "scale", "mean", "std", "channel_order")  # in every stored setup
_IN_FP32, _BESIDE_FP32 = StatisticsTap(SampleRecord.in_fp32), DeviationTap(SampleRecord)


@dataclass(frozen=True, slots=True)
class Method:
    """How to compute a sample. A job in float32, with no reference, has no `judge`."""

    sampler: Sampler
    judge: Judge | None

    def statistics(self, samples: Iterable[Sample]) -> Iterator[BatchStatistics]:
        for found in self.sampler.each(samples, self._compute):
            yield BatchStatistics(failed=[found]) if isinstance(found, Failure) else found

    def _compute(self, sample: Sample, case: Case) -> BatchStatistics:
        (plan, feeds, reference), judgement = case, None
        precisions = [EXACT, self.sampler.numerics] if self.judge else [self.sampler.numerics]
        tap: Tap[SampleRecord] = _BESIDE_FP32 if self.judge else _IN_FP32
        try:
            run = execute(plan, feeds, precisions, dict.fromkeys(plan.slots, tap), Threads(1))
        except UserError:
            if not self.judge:
                raise
            # If the reference can run the sample, it is the precision that stops the model.
            judgement = case.judged(self.judge, self.sampler.numerics, Threads(1))
            if judgement.ok:
                raise
            return BatchStatistics.of(sample.name, sample.location, plan, Records(), judgement)
        if self.judge:
            exact, known = reference or Reference(run.outputs[0], origins(plan))
            judgement = self.judge.sample(exact, run.outputs[-1], known)
        return BatchStatistics.of(sample.name, sample.location, plan, run.records, judgement)


@dataclass(frozen=True, slots=True)
class Job:
    """`setup` is what a resumed store must share with it. `typical` is a sample that can run."""

    name: str
    store: str
    settings: Settings
    method: Method
    dataset: Dataset
    typical: Sample
    setup: dict[str, Any]

    @classmethod
    def of(cls, name: str, store: str, settings: Settings, model: Model) -> Self:
        judge, model = model.judge(settings), with_calibration(model, settings)
        sampler, dataset, typical = Sampler.open(
            model, settings.dataset, settings, lambda fed: fed.judged_numerics(settings)
        )
        model, numerics = sampler.model(), sampler.numerics
        is_judged = numerics.rounds or model.converted_to or model.reference
        if judge != Judge() and not is_judged:
            raise UserError("float32 is the reference. To judge, give --precision or --reference.")
        for warning in model.verdict_warnings(numerics):
            _log.warning(warning)
        setup = {
            "tensortap version": importlib.metadata.version("tensortap"),
            "target": model.target,
            "model": fingerprint(model.graph),
            "dataset": located(settings.dataset),
            "precision": numerics.precision,
            "overflow": numerics.overflow,
            "keep_fp32": sorted(numerics.kept),
            "plugins": [_plugin_fingerprint(plugin) for plugin in settings.plugins],
            **{key: getattr(settings, key) for key in _IMAGE_KEYS},
            "shapes": dict(sorted((settings.shapes or {}).items())),
            **{key: getattr(settings, key) for key in ("fill", "seed", "blocks", "memory_limit")},
        }
        # Any other option counts only where it is set, so that a store that predates it resumes.
        setup |= {key: value for key, value in settings.changed().items() if key not in setup}
        setup.pop("arithmetic", None)
        if numerics.default.arithmetic:
            setup["arithmetic"] = numerics.arithmetic_name
        if numerics.integer:
            setup["calibration"] = fingerprint(numerics.layers)
        if model.reference:
            setup["reference"] = fingerprint(model.reference.graph)
        method = Method(sampler, judge if is_judged else None)
        return cls(name, store, settings, method, dataset, typical, setup)

    @property
    def heading(self) -> dict[str, Any]:
        """The first keys of the summary."""
        keys = ("dataset", "target", "precision", "overflow", "keep_fp32")
        shared = {key: self.setup[key] for key in keys}
        sampler = self.method.sampler
        shared["arithmetic"] = sampler.numerics.arithmetic_name
        shared["declared"] = sampler.model().runs_as_declared(sampler.numerics)
        return {
            "model": self.settings.model,
            **shared,
            "reference": self.settings.reference,
            "total": len(self.dataset),
            "warnings": [*sampler.model().verdict_warnings(sampler.numerics)],
        }

    @property
    def arguments(self) -> list[str]:
        """The command that runs a sample as this job does, from any folder.

        It lacks the flags for images, which any other sample would refuse.
        """
        settings, sampler = self.settings, self.method.sampler
        judging = replace(
            settings.only(Judging), reference=settings.reference and anchored(settings.reference)
        )
        plugins = tuple(map(anchored, settings.plugins))
        options = replace(settings.only(RunOptions), plugins=plugins, **vars(Preprocessing()))
        options = replace(
            options, calibration=settings.calibration and anchored(settings.calibration)
        )
        command = "diagnose" if judging.changed() else "profile"
        # Left to itself, diagnose rounds a float model, and a target a converted one's profile.
        if sampler.model().converted_to:
            is_implied = command == "diagnose" or settings.target == HOST.name
        else:
            is_implied = command == "profile"
        if not (is_implied or sampler.numerics.integer):
            options = replace(options, precision=sampler.numerics.precision)
        return ["tensortap", command, anchored(settings.model), *options.flags(), *judging.flags()]

    def transdata(self, statistics: BatchStatistics) -> TransDataSummary | None:
        """Of the typical sample's conversions, with the mean of all samples' times."""
        if not statistics.samples:
            return None
        plan = self.method.sampler.case(self.typical, Threads(1)).plan
        seconds = {layer: total / statistics.samples for layer, total in statistics.seconds.items()}
        return summarise_plan(plan, self.method.sampler.numerics, seconds)

    def shards(self, size: int) -> Iterator[tuple[str, list[Sample]]]:
        """Each shard's key and samples. A key changes with anything that its record depends on."""
        common = fingerprint(self.setup, self.method.sampler.given)
        for start in range(0, len(self.dataset), size):
            samples = [self.dataset[n] for n in range(start, min(start + size, len(self.dataset)))]
            yield f"{start:08d}-{fingerprint(common, repr(samples))}", samples


def _plugin_fingerprint(plugin: str) -> str:
    """A file is known by its code, and an installed module by its name."""
    file = Path(plugin.removesuffix(".py") + ".py")
    return fingerprint(file.read_bytes()) if file.is_file() else plugin
