"""From a dataset's samples to feeds and plans, on whichever thread or worker takes them."""

import functools
import itertools
import logging
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.verdict.cases import Case
from tensortap.pipeline.analysis.verdict.judge import BadMetric
from tensortap.pipeline.analysis.verdict.records import Failure
from tensortap.pipeline.engine.executors import Call, Executor, Threads
from tensortap.pipeline.engine.progress import job_name
from tensortap.pipeline.errors import RunFailed, UserError, listing
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.pipeline.store.locations import exists
from tensortap.workflows.inputs import feeds, offsets
from tensortap.workflows.inputs.datasets import Dataset, Sample, open_dataset
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.inputs.preprocessing import is_image
from tensortap.workflows.inputs.samples import SampleReader
from tensortap.workflows.options.groups import Preprocessing, RunOptions

T = TypeVar("T")

_MAX_TRIED = 100
_VOTES = 3
_MAX_SHARD = 16

# Notes on filled and converted inputs are given for one sample, and not for thousands.
_noting = ContextVar("noting", default=True)
for _module in (feeds, offsets):
    logging.getLogger(_module.__name__).addFilter(lambda _: _noting.get())


@dataclass(frozen=True, slots=True)
class Sampler:
    """It holds no weights and no samples, so it rides in every task.

    `given` are the inputs that each sample must hold; the others are filled.
    """

    options: RunOptions
    numerics: Numerics
    model: Callable[[], Model]
    given: frozenset[str] | None = None

    @classmethod
    def open(
        cls, model: Model, typed: str, options: RunOptions, numerics: Callable[[Model], Numerics]
    ) -> tuple[Self, Dataset, Sample]:
        """Also the dataset, and a sample that can run. Refuses whatever is known to be wrong."""
        sampler = cls(options, numerics(model), lambda: model)
        dataset, images = open_dataset(typed, sampler._reader()), options.only(Preprocessing)
        typical, given = sampler._typical(dataset)
        locations = (dataset[n].location for n in range(len(dataset)))
        if images.changed() and not (options.calibration or any(map(is_image, locations))):
            raise UserError(f"{images.flags()[0]} is for images, and {typed} has none.")
        fed = model.overridden_by(given)
        sampler = cls(options, numerics(fed), lambda: fed, given)
        sampler._planned(sampler.read(typical))  # for its notes
        return sampler, dataset, typical

    def each(
        self, samples: Iterable[Sample], work: Callable[[Sample, Case], T]
    ) -> Iterator[T | Failure]:
        """A bad sample is a result like any other."""
        self.model()  # a model that is lost is no sample's fault
        for sample in samples:
            try:
                yield work(sample, self.case(sample, Threads(1)))
            except (Exception, SystemExit) as error:
                yield Failure(sample.name, _fault_of_sample(error))

    def stream(
        self,
        dataset: Dataset,
        numbers: Sequence[int],
        work: Callable[[Sample, Case], T],
        executor: Executor,
    ) -> Iterator[tuple[int, T | Failure]]:
        """In order, with only a few shards in flight."""
        check_visible(dataset.root, executor)
        model, name = self.model(), f"tensortap-{uuid.uuid4().hex}"
        size = min(_MAX_SHARD, 1 + len(numbers) // (4 * executor.thread_count()))
        shards = (
            [dataset[n] for n in numbers[at : at + size]] for at in range(0, len(numbers), size)
        )
        job = job_name(model.name, "judged")
        kept = executor.keep(name, (model, work))  # `work` may hold the codes of every weight
        sampler = replace(self, model=functools.partial(_kept_model, kept))
        calls = (Call(job, functools.partial(sampler._shard, shard, kept)) for shard in shards)
        try:
            with closing(executor.stream(calls)) as results:
                yield from zip(numbers, itertools.chain.from_iterable(results), strict=True)
        finally:
            executor.release(name)

    def case(
        self, sample: Sample, executor: Executor, parallelism: Parallelism | None = None
    ) -> Case:
        with without_notes():
            arrays, parallelism = self.read(sample), parallelism or self._parallelism
            return self.model().case(arrays, self.options, parallelism, self.numerics, executor)

    def read(self, sample: Sample) -> dict[str, Array]:
        arrays = self._reader().read(sample.location)
        if self.given is not None and arrays.keys() != self.given:
            raise UserError(
                f"{sample.location} holds {listing(sorted(arrays))}, "
                f"but the other samples hold {listing(sorted(self.given))}."
            )
        return arrays

    @property
    def _parallelism(self) -> Parallelism:
        return Parallelism(1, self.options.blocks, self.options.memory_limit)

    def _reader(self) -> SampleReader:
        graph = self.model().graph
        return SampleReader(graph.inputs, self.options.only(Preprocessing), graph.overridable)

    def _planned(self, arrays: Mapping[str, Array]) -> None:
        self.model().plan(
            self.model().feeds(arrays, self.options), self._parallelism, self.numerics
        )

    def _shard(
        self, samples: list[Sample], kept: Callable[[], tuple[Model, Callable[[Sample, Case], T]]]
    ) -> list[T | Failure]:
        return list(self.each(samples, kept()[1]))

    def _typical(self, dataset: Dataset) -> tuple[Sample, frozenset[str]]:
        """A sample that can run, with the inputs that most of the first few hold."""
        usable: list[tuple[Sample, frozenset[str]]] = []
        errors: list[str] = []
        for number in range(0, len(dataset), -(-len(dataset) // _MAX_TRIED)):
            try:
                with without_notes():
                    self._planned(arrays := self.read(dataset[number]))
            except (Exception, SystemExit) as error:
                errors.append(f"{dataset[number].name}: {_fault_of_sample(error)}")
                continue
            usable.append((dataset[number], frozenset(arrays)))
            if len(usable) == _VOTES:
                break
        if not usable:
            raise UserError(
                f"None of the {len(errors)} samples that were tried can run.\n{errors[0]}"
            )
        votes = Counter(given for _, given in usable)
        return max(usable, key=lambda pair: (votes[pair[1]], len(pair[1])))


def check_visible(root: str, executor: Executor) -> None:
    if not all(executor.on_workers(_is_there, root)):
        raise UserError(
            f"Not every worker can see {root}. Put the dataset in a folder that they "
            "share, or at an s3:// URL for which they have the keys."
        )


def _kept_model(kept: Callable[[], tuple[Model, object]]) -> Model:
    return kept()[0]


def _is_there(location: str) -> bool:
    try:
        return exists(location)
    except (ImportError, RunFailed, UserError):
        return False


def _fault_of_sample(error: BaseException) -> str:
    """Decoders and plugins may raise anything. Only a failure of the whole run is raised again."""
    if isinstance(error, RunFailed | BadMetric):
        raise error
    if isinstance(error, MemoryError):
        return str(error) or "It does not fit in memory."
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"


@contextmanager
def without_notes() -> Iterator[None]:
    token = _noting.set(False)
    try:
        yield
    finally:
        _noting.reset(token)
