"""A job, ready to run: its samples in fixed shards, and how one sample is computed."""

import importlib.metadata
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.profile.batch_statistics import (
    BatchStatistics,
    Failure,
    SampleRecord,
)
from tensortap.pipeline.analysis.transdata.planned import summarise_plan
from tensortap.pipeline.analysis.transdata.summary import TransDataSummary
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Threads
from tensortap.pipeline.errors import RunFailed, UserError, listing
from tensortap.pipeline.ir.fingerprint import fingerprint
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.pipeline.runtime.records import StatisticsTap, Tap
from tensortap.pipeline.store.locations import located
from tensortap.workflows.batch.settings import Settings
from tensortap.workflows.inputs import feeds, offsets
from tensortap.workflows.inputs.datasets import Dataset, Sample
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.inputs.preprocessing import is_image
from tensortap.workflows.inputs.samples import SampleReader

_MAX_TRIED = 100
_VOTES = 3
_IMAGE_KEYS = ("size", "scale", "mean", "std", "channel_order")  # in every stored setup

# Notes on filled and converted inputs are given for one sample, and not for thousands.
_noting = ContextVar("noting", default=True)
for _module in (feeds, offsets):
    logging.getLogger(_module.__name__).addFilter(lambda _: _noting.get())

_IN_FP32 = StatisticsTap(SampleRecord.in_fp32)


@dataclass(frozen=True, slots=True)
class Method:
    """How to compute a sample. It holds no weights and no samples, so it rides in every task.

    `given` are the inputs that each sample must hold; the others are filled.
    """

    settings: Settings
    numerics: Numerics
    model: Callable[[], Model]
    given: frozenset[str] | None = None

    def statistics(self, samples: Iterable[Sample]) -> Iterator[BatchStatistics]:
        """A bad sample is a result like any other."""
        self.model()  # a model that is lost is no sample's fault
        precisions, tap = [self.numerics], cast("Tap[SampleRecord]", _IN_FP32)
        if self.numerics.default.outputs:
            precisions, tap = [Numerics(), self.numerics], SampleRecord.tap
        for sample in samples:
            try:
                with _without_notes():
                    plan, inputs = self.planned(self.read(sample))
                run = execute(plan, inputs, precisions, dict.fromkeys(plan.slots, tap), Threads(1))
                statistics = BatchStatistics.of(
                    sample.name, sample.location, plan, run.records, len(precisions)
                )
            except (Exception, SystemExit) as error:
                statistics = BatchStatistics(failed=[Failure(sample.name, _fault_of_sample(error))])
            yield statistics

    def read(self, sample: Sample) -> dict[str, Array]:
        graph = self.model().graph
        reader = SampleReader(graph.inputs, self.settings.images, graph.overridable)
        arrays = reader.read(sample.location)
        if self.given is not None and arrays.keys() != self.given:
            raise UserError(
                f"{sample.location} holds {listing(sorted(arrays))}, "
                f"but the other samples hold {listing(sorted(self.given))}."
            )
        return arrays

    def planned(self, arrays: Mapping[str, Array]) -> tuple[Plan, dict[str, Array]]:
        model, settings = self.model(), self.settings
        inputs = model.feeds(arrays, settings)
        parallelism = Parallelism(1, settings.blocks, settings.memory_limit)
        return model.plan(inputs, parallelism, self.numerics), inputs


@dataclass(frozen=True, slots=True)
class Job:
    """`setup` is what a resumed store must share with it. `typical` is a sample that can run."""

    name: str
    store: str
    method: Method
    dataset: Dataset
    typical: Sample
    setup: dict[str, Any]

    @classmethod
    def of(cls, name: str, store: str, settings: Settings, model: Model, dataset: Dataset) -> Self:
        numerics = model.numerics(settings)
        method = Method(settings, numerics, lambda: model)
        typical, given = _typical(method, dataset)
        if (fed := model.overridden_by(given)) is not model:
            return cls.of(name, store, settings, fed, dataset)
        if settings.images.changed() and not any(
            is_image(dataset[number].location) for number in range(len(dataset))
        ):
            flag = settings.images.flags()[0]
            raise UserError(f"{flag} is for images, and {settings.dataset} has none.")
        method.planned(method.read(typical))  # for its notes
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
        return cls(name, store, replace(method, given=given), dataset, typical, setup)

    @property
    def heading(self) -> dict[str, Any]:
        """The first keys of the summary."""
        keys = ("dataset", "target", "precision", "overflow", "keep_fp32")
        shared = {key: self.setup[key] for key in keys}
        return {"model": self.method.settings.model, **shared, "total": len(self.dataset)}

    def transdata(self, statistics: BatchStatistics) -> TransDataSummary | None:
        """Of the typical sample's conversions, with the mean of all samples' times."""
        if not statistics.samples:
            return None
        with _without_notes():
            plan, _ = self.method.planned(self.method.read(self.typical))
        seconds = {layer: total / statistics.samples for layer, total in statistics.seconds.items()}
        return summarise_plan(plan, self.method.numerics, seconds)

    def shards(self, size: int) -> Iterator[tuple[str, list[Sample]]]:
        """Each shard's key and samples. A key changes with anything that its record depends on."""
        common = fingerprint(self.setup, self.method.given)
        for start in range(0, len(self.dataset), size):
            samples = [self.dataset[n] for n in range(start, min(start + size, len(self.dataset)))]
            yield f"{start:08d}-{fingerprint(common, repr(samples))}", samples


def _fault_of_sample(error: BaseException) -> str:
    """Decoders and plugins may raise anything. Only a failure of the whole run is raised again."""
    if isinstance(error, RunFailed):
        raise error
    if isinstance(error, MemoryError):
        return str(error) or "It does not fit in memory."
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"


def _plugin_fingerprint(plugin: str) -> str:
    """A file is known by its code, and an installed module by its name."""
    file = Path(plugin.removesuffix(".py") + ".py")
    return fingerprint(file.read_bytes()) if file.is_file() else plugin


def _typical(method: Method, dataset: Dataset) -> tuple[Sample, frozenset[str]]:
    """A sample that can run, with the inputs that most of the first few hold."""
    usable: list[tuple[Sample, frozenset[str]]] = []
    errors: list[str] = []
    for number in range(0, len(dataset), -(-len(dataset) // _MAX_TRIED)):
        try:
            with _without_notes():
                arrays = method.read(dataset[number])
                method.planned(arrays)
        except (Exception, SystemExit) as error:
            errors.append(f"{dataset[number].name}: {_fault_of_sample(error)}")
            continue
        usable.append((dataset[number], frozenset(arrays)))
        if len(usable) == _VOTES:
            break
    if not usable:
        raise UserError(f"None of the {len(errors)} samples that were tried can run.\n{errors[0]}")
    votes = Counter(given for _, given in usable)
    return max(usable, key=lambda pair: (votes[pair[1]], len(pair[1])))


@contextmanager
def _without_notes() -> Iterator[None]:
    token = _noting.set(False)
    try:
        yield
    finally:
        _noting.reset(token)
