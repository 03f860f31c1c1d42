"""Finds one keep list for all the samples: search on the worst few, then check on all."""

import logging
from dataclasses import dataclass, field
from typing import NamedTuple

from tensortap.pipeline.analysis.diagnosis.error_profile import PRECISIONS, ErrorProfile
from tensortap.pipeline.analysis.diagnosis.keep_list import Deadline, KeepList
from tensortap.pipeline.analysis.diagnosis.suspects import suspicion
from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.errors import listing
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.workflows.inputs.judging import Outcome, Samples
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.text import decibels

_log = logging.getLogger(__name__)
_SUSPECTS_NAMED = 3
_ADDED_AT_ONCE = 3
_MAX_SEARCHED = 15


class Found(NamedTuple):
    """`before` and `after` are of all the samples. `experiments` counts those of every round."""

    keep_list: KeepList
    before: Outcome
    after: Outcome
    experiments: int


@dataclass(frozen=True, slots=True)
class Search:
    samples: Samples
    judge: Judge
    executor: Executor
    deadline: Deadline = field(default_factory=Deadline)

    def run(self, model: Model, numerics: Numerics) -> Found:
        if self.samples.dataset is None:
            keep_list = self._keep_list(model, numerics, [0])
            before, after = Outcome(keep_list.profile.outputs), Outcome(keep_list.outputs)
            return Found(keep_list, before, after, 0)
        before = after = self.judged(model, numerics)
        searched, earlier = _next_worst(before, []) or [before.worst[0][1]], 0
        while True:
            keep_list = self._keep_list(model, numerics, searched)
            if keep_list.added:
                after = self.judged(model, numerics.keeping(keep_list.added))
            added = [] if after.judgement.ok else _next_worst(after, searched)
            if (
                keep_list.stopped
                or not (added and keep_list.found)
                or len(searched) >= _MAX_SEARCHED
            ):
                return Found(keep_list, before, after, earlier)
            searched, earlier = searched + added, earlier + keep_list.profile.experiments

    def judged(self, model: Model, numerics: Numerics, among: Outcome | None = None) -> Outcome:
        """All the samples, or those that are degraded in `among`."""
        numbers = among.degraded if among else None
        return self.samples.judged(model, numerics, self.judge, self.executor, numbers)

    def _keep_list(self, model: Model, numerics: Numerics, numbers: list[int]) -> KeepList:
        cases = [self.samples.case(number, model, self.executor, PRECISIONS) for number in numbers]
        profile = ErrorProfile(cases, numerics, self.judge, self.executor)
        if (
            not profile.outputs.ok
            and model is self.samples.model
            and len(numbers) <= _ADDED_AT_ONCE
        ):
            suspects = listing(list(suspicion(profile))[:_SUSPECTS_NAMED])
            _log.info(
                f"It is degraded, at {decibels(profile.outputs.snr_db)}. The first suspects are "
                f"{suspects}. The search begins; Ctrl-C gives the best fix so far."
            )
        return KeepList.of(profile, self.deadline)


def _next_worst(outcome: Outcome, searched: list[int]) -> list[int]:
    """Where the whole passes, no sample has to."""
    if outcome.judgement.ok:
        return []
    first_order = outcome.worst[0][0][0]  # faint samples count only where there are no others
    worst = (number for (order, _), number in outcome.worst if order == first_order)
    return [n for n in worst if n not in searched and n in outcome.degraded][:_ADDED_AT_ONCE]
