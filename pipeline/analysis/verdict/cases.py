"""One sample, ready to be judged: its inputs, its plan, and what the outputs should be."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.analysis.verdict.origins import Origin, origins
from tensortap.pipeline.analysis.verdict.records import Judgement
from tensortap.pipeline.engine.execution import Execution, execute
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.numerics.policy import IN_FLOAT32, Numerics
from tensortap.pipeline.planner.plan import Plan

EXACT = Numerics(IN_FLOAT32)


class Reference(NamedTuple):
    outputs: Mapping[str, Array]
    origins: Mapping[str, Origin]

    @classmethod
    def of(cls, plan: Plan, feeds: Mapping[str, Array], executor: Executor) -> "Reference":
        run: Execution[Any] = execute(plan, feeds, [EXACT], {}, executor)
        return cls(run.outputs[0], origins(plan))

    def renamed(self, names: Mapping[str, str]) -> "Reference":
        """`names` has the present name for each new one."""
        return Reference(
            {new: self.outputs[old] for new, old in names.items()},
            {new: self.origins[old] for new, old in names.items()},
        )


class Case(NamedTuple):
    """Without a `reference`, the model is its own, in float32."""

    plan: Plan
    feeds: Mapping[str, Array]
    reference: Reference | None = None

    def judged(self, judge: Judge, numerics: Numerics, executor: Executor) -> Judgement:
        """A sample that only its reference can run is degraded, as by an index out of range."""
        reference = self.reference or Reference.of(self.plan, self.feeds, executor)
        try:
            run: Execution[Any] = execute(self.plan, self.feeds, [numerics], {}, executor)
        except UserError:
            return judge.sample(reference.outputs, None, reference.origins)
        return judge.sample(reference.outputs, run.outputs[0], reference.origins)
