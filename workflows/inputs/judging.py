"""Judges a model on the one sample that flags give, or on every sample of a dataset."""

import array
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from tensortap.pipeline.analysis.verdict.cases import Case
from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.analysis.verdict.records import Failure, Judgement
from tensortap.pipeline.engine.executors import Executor, Threads
from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.workflows.inputs.datasets import Sample
from tensortap.workflows.inputs.feeds import stand_ins
from tensortap.workflows.inputs.given import given_arrays
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.inputs.sampling import Sampler, without_notes
from tensortap.workflows.options.groups import Inputs, RunOptions
from tensortap.workflows.text import counted

T = TypeVar("T")

_log = logging.getLogger(__name__)
_WORST_KEPT = 16


@dataclass(slots=True)
class Outcome:
    """Samples go by their numbers. `worst` has the few that fared worst, the worst first."""

    judgement: Judgement = field(default_factory=Judgement)
    worst: list[tuple[tuple[int, float], int]] = field(default_factory=list)
    degraded: "array.array[int]" = field(default_factory=lambda: array.array("l"))
    failed: list[Failure] = field(default_factory=list)

    def add(self, number: int, found: Judgement | Failure) -> None:
        if isinstance(found, Failure):
            self.failed.append(found)
            return
        self.judgement = self.judgement.merge(found)
        self.worst = sorted([*self.worst, (found.rank, number)])[:_WORST_KEPT]
        if not found.ok:
            self.degraded.append(number)


class Samples:
    """`model` and `numerics` allow for any weight that the samples feed."""

    def __init__(
        self,
        model: Model,
        dataset: str | None,
        keywords: dict[str, Any],
        numerics: Callable[[Model], Numerics],
    ) -> None:
        inputs, self.options, self.dataset = Inputs.of(keywords), RunOptions.of(keywords), None
        if dataset is None:
            self._arrays = given_arrays(model.graph, inputs, bool(self.options.calibration))
            self.model = model.overridden_by(self._arrays)
            self.numerics, given = numerics(self.model), set(self._arrays)
            feeds = self.model.feeds(
                self._arrays, self.options
            )  # which gives notes, and refuses early
        elif inputs.inputs or inputs.sample:
            raise UserError("--dataset gives the inputs. Leave out -i and --sample.")
        else:
            self._sampler, self.dataset, typical = Sampler.open(
                model, dataset, self.options, numerics
            )
            self.model, self.numerics = self._sampler.model(), self._sampler.numerics
            given = set(self._sampler.given or ())
            with without_notes():
                feeds = self.model.feeds(self._sampler.read(typical), self.options)
        self.filled = stand_ins(feeds, given)

    def name_of(self, number: int) -> str | None:
        return None if self.dataset is None else self.dataset[number].name

    def arrays(self, number: int) -> Mapping[str, ArrayLike]:
        return self._arrays if self.dataset is None else self._sampler.read(self.dataset[number])

    def case(self, number: int, model: Model, executor: Executor, copies: int = 1) -> Case:
        """For a run on all of `executor` that holds so many `copies` of each tensor."""
        limit = self.options.memory_limit
        parallelism = Parallelism(
            executor.thread_count(), self.options.blocks, limit and limit // copies
        )
        with without_notes():
            return model.case(
                self.arrays(number), self.options, parallelism, self.numerics, executor
            )

    def judged(
        self,
        model: Model,
        numerics: Numerics,
        judge: Judge,
        executor: Executor,
        numbers: Sequence[int] | None = None,
    ) -> Outcome:
        """By default all of them."""
        outcome = Outcome()
        if self.dataset is None:
            outcome.add(0, self.case(0, model, executor).judged(judge, numerics, executor))
            return outcome
        numbers = range(len(self.dataset)) if numbers is None else numbers
        _log.info(f"Judging {counted(len(numbers), 'sample')}.")
        for number, found in self.stream(
            model, partial(_judged, judge, numerics), executor, numbers
        ):
            outcome.add(number, found)
        if not outcome.worst:
            raise UserError(f"None of the samples can run.\n{outcome.failed[0].error}")
        return outcome

    def each(
        self, model: Model, work: Callable[[Case, Executor], T], executor: Executor
    ) -> Iterator[T]:
        """The results of the samples that can run."""
        if self.dataset is None:
            yield work(self.case(0, model, executor), executor)
            return
        results = self.stream(model, work, executor, range(len(self.dataset)))
        yield from (found for _, found in results if not isinstance(found, Failure))

    def stream(
        self,
        model: Model,
        work: Callable[[Case, Executor], T],
        executor: Executor,
        numbers: Sequence[int],
    ) -> Iterator[tuple[int, T | Failure]]:
        """For some samples of a dataset, in order. Each runs on one thread."""
        assert self.dataset is not None
        sampler = replace(self._sampler, model=lambda: model)
        return sampler.stream(self.dataset, numbers, partial(_alone, work), executor)

    def warnings(self, outcome: Outcome) -> list[str]:
        """What a verdict does not cover."""
        found = [*outcome.judgement.warnings()]
        if self.filled:
            where = "in each sample" if self.dataset else "with -i"
            found.append(
                f"Filled inputs ({listing(self.filled)}) can hide a fault, or cause one that real "
                f"data would not. Give real inputs {where}."
            )
        if failed := outcome.failed:
            count, reason = counted(len(failed), "sample"), failed[0].error.partition("\n")[0]
            found.append(f"{count} could not be judged. {failed[0].sample}: {reason}")
        return found


def _alone(work: Callable[[Case, Executor], T], _: Sample, case: Case) -> T:
    return work(case, Threads(1))


def _judged(judge: Judge, numerics: Numerics, case: Case, executor: Executor) -> Judgement:
    return case.judged(judge, numerics, executor)
