"""Divides a dataset, and runs each measurement of `quantize` over a part of it."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial, reduce
from typing import TypeVar

from tensortap.pipeline.analysis.quantization.calibration import merged, non_finite_in, ranges_of
from tensortap.pipeline.analysis.quantization.placement import Candidates
from tensortap.pipeline.analysis.quantization.quantizer import Quantizer
from tensortap.pipeline.analysis.quantization.ranking import judgements, judgements_of_logs
from tensortap.pipeline.analysis.verdict.cases import Case
from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.analysis.verdict.records import Failure, Judgement
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.runtime.records import R
from tensortap.pipeline.targets.schemes import Scheme
from tensortap.workflows.inputs.judging import Samples
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.text import counted

T = TypeVar("T")

_log = logging.getLogger(__name__)
_MIN_SAMPLES = 3
_MAX_CHOOSING = 32


class Trials:
    """Grids are fitted to the `fitting` samples, and steps are tried on the `choosing` ones.
    Those that are `held_out` give the verdict, and decide only whether the whole share is used.
    """

    def __init__(
        self,
        samples: Samples,
        scheme: Scheme,
        kept: Collection[str],
        judge: Judge,
        executor: Executor,
    ) -> None:
        self.samples, self.scheme, self.judge, self.executor = samples, scheme, judge, executor
        self._kept, self._model = kept, samples.model
        self.failed, self.is_saturated = list[Failure](), False
        self.usable = usable = list(self._usable())
        if len(usable) < _MIN_SAMPLES:
            cause = "".join(f"\n{x.sample}: {x.error}" for x in self.failed[:1])
            raise UserError(
                f"The dataset has {len(usable)} usable sample(s), and quantize needs at least "
                f"{_MIN_SAMPLES}: to fit, to choose and to check. "
                f"Give 32 or more that are like real inputs.{cause}"
            )
        self.held_out, self.choosing = usable[1::4], usable[2::4][:_MAX_CHOOSING]
        self.fitting = sorted(set(usable).difference(self.held_out, self.choosing))

    def model(self, graph: Graph) -> Model:
        """The latest is kept, with its plans."""
        if self._model.graph is not graph:
            self._model = self.samples.model.with_graph(graph)
        return self._model

    def facts(self, graph: Graph) -> Facts:
        return self.samples.case(self.fitting[0], self.model(graph), self.executor).plan.facts

    def each(
        self, model: Model, work: Callable[[Case, Executor], T], numbers: Sequence[int]
    ) -> Iterator[T]:
        for _, found in self.samples.stream(model, work, self.executor, numbers):
            if isinstance(found, Failure):
                raise UserError(f"{found.sample} ran once, and now cannot: {found.error}")
            yield found

    def total(
        self, graph: Graph, work: Callable[[Case, Executor], dict[str, R]], numbers: Sequence[int]
    ) -> dict[str, R]:
        return reduce(merged, self.each(self.model(graph), work, numbers), {})

    def calibrated(self, graph: Graph) -> Quantizer:
        candidates = Candidates(graph, self.facts(graph), self.scheme, self._kept)
        work = partial(ranges_of, candidates.observed())
        return Quantizer(candidates, self.total(graph, work, self.fitting))

    def judged(
        self, model: Model, experiments: Sequence[Numerics], numbers: Sequence[int]
    ) -> list[tuple[Judgement, ...]]:
        """For each experiment, each sample's."""
        work = partial(judgements, self.judge, experiments)
        return list(zip(*self.each(model, work, numbers), strict=True))

    def measured(
        self, model: Model, experiments: Sequence[Numerics], numbers: Sequence[int]
    ) -> list[tuple[Judgement, ...]]:
        """As `judged`, for comparing experiments and not for a verdict."""
        if not self.is_saturated:
            return self.judged(model, experiments, numbers)
        work = partial(judgements_of_logs, experiments)
        return list(zip(*self.each(model, work, numbers), strict=True))

    def _usable(self) -> Iterator[int]:
        numbers = range(len(self.samples.dataset or ()))
        _log.info(f"Checking {counted(len(numbers), 'sample')}.")
        for number, found in self.samples.stream(
            self._model, non_finite_in, self.executor, numbers
        ):
            if found is None:
                yield number
            else:
                name = str(self.samples.name_of(number))
                self.failed.append(found if isinstance(found, Failure) else Failure(name, found))


def spread(numbers: Sequence[int], limit: int) -> Sequence[int]:
    return numbers[:: -(-len(numbers) // limit)]
