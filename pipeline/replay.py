"""Repeats a plan's tasks from a recording, which spares nearly all of their Python."""

import threading
from collections.abc import Mapping
from typing import Any, Generic

import numpy as np

from tensortap.ops.loops import posix
from tensortap.ops.tensors import Array
from tensortap.pipeline.accounts import Accounts
from tensortap.pipeline.execution import Execution, execute, model_outputs
from tensortap.pipeline.executors import Executor, one_blas_thread
from tensortap.pipeline.findings import R, StatisticsTap
from tensortap.pipeline.lockstep import Lockstep
from tensortap.pipeline.plan import Plan
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.recording import Recording, Unrecordable, record
from tensortap.pipeline.sources import fit_the_cache
from tensortap.pipeline.tapes import Readout

_MOST_BYTES = 256 << 20  # of tensors, which a recording holds between runs


class Replayer(Generic[R]):
    """Taps every tensor of a plan. It records one that comes twice in a row, and keeps the last."""

    def __init__(self, precision: Precision, tap: StatisticsTap[R]) -> None:
        self._precision, self._tap, self._busy = precision, tap, threading.Lock()
        self._to_record: tuple[Plan, int] | None = None  # with its graph's count of tasks
        self._refused: Plan | None = None
        self._replay: _Replay[R] | None = None

    def execute(self, plan: Plan, feeds: Mapping[str, Array], executor: Executor) -> Execution[R]:
        """A recording serves one caller at a time. The others run the graph meanwhile."""
        if posix.IS_AVAILABLE and not executor.is_remote() and self._busy.acquire(blocking=False):
            try:
                if replay := self._replay_of(plan, feeds):
                    return replay.run(feeds, executor.thread_count())
            finally:
                self._busy.release()
        run = execute(plan, feeds, [self._precision], self._taps(plan), executor)
        self._to_record = plan, run.tasks
        return run

    def forget(self) -> None:
        self._to_record = self._refused = self._replay = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Replayer, (self._precision, self._tap)

    def _replay_of(self, plan: Plan, feeds: Mapping[str, Array]) -> "_Replay[R] | None":
        (previous, tasks), self._to_record = self._to_record or (None, 0), None
        if (replay := self._replay) and replay.plan is plan:
            return replay
        if previous is not plan or self._refused is plan or not _may_hold_memory(plan):
            return None
        replay = self._replay = None  # its memory serves the next
        try:
            recording = record(plan, feeds, self._precision, self._taps(plan), _MOST_BYTES)
            replay = self._replay = _Replay(plan, recording, self._tap, tasks)
        except Unrecordable:
            self._refused = plan
        return replay

    def _taps(self, plan: Plan) -> dict[str, StatisticsTap[R]]:
        return dict.fromkeys(plan.slots, self._tap)


def _may_hold_memory(plan: Plan) -> bool:
    """Not where the user has said how memory is to be used."""
    unbounded = plan.reuse and plan.parallelism.memory_limit is None
    return unbounded and fit_the_cache(plan.graph.weights.values())


class _Replay(Generic[R]):
    def __init__(
        self, plan: Plan, recording: Recording[R], tap: StatisticsTap[R], tasks: int
    ) -> None:
        self.plan, self._recording, self._tasks = plan, recording, tasks
        tapes = [tape for stage in recording.stages for tape in stage]
        self._readout = Readout(tapes, tap)
        self._accounts = Accounts([call for tape in tapes for call in tape.calls])
        stages = [[[call.launch for call in t.calls] for t in stage] for stage in recording.stages]
        self._lockstep = Lockstep(stages)

    def run(self, feeds: Mapping[str, Array], threads: int) -> Execution[R]:
        inputs, _, constant, computed = self._recording
        for name, values in inputs.items():
            np.copyto(values, feeds[name])
        with one_blas_thread():
            seconds = self._lockstep.run(threads)
        findings = self._readout.findings()
        findings.seconds = self._accounts.by_layer(seconds)
        findings.update(constant)
        return Execution(findings, [model_outputs(self.plan, feeds, computed)], self._tasks)
