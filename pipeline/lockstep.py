"""Runs stages of tasks on threads. No task starts before all those of earlier stages have ended."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from tensortap.ops.compiled import kernel_clock
from tensortap.ops.launches import Divided, Launch
from tensortap.ops.loops.closures import closure
from tensortap.ops.tensors import Array
from tensortap.pipeline import rota
from tensortap.pipeline.rota import NONE, OVER, Rota
from tensortap.pipeline.threaded import work_together

Stages = Sequence[Sequence[Sequence[Launch]]]  # a task is calls, to be made in order

_SECONDS_TO_TRADE = 0.02  # to get halfway; a briefer task gains less than two cold caches cost
_PARTS_FOR_A_HAND = 2


class Lockstep:
    """Divided calls become closures, which threads make one after another with no Python."""

    def __init__(self, stages: Stages) -> None:
        tasks = [task for stage in stages for task in stage]
        self._launches = [call for task in tasks for call in task]
        self._tasks = _task_table(stages)
        self._calls = np.zeros(len(self._launches), rota.CALL)
        self._calls["task"] = np.repeat(np.arange(len(tasks)), [*map(len, tasks)])
        self._calls["room"] = 1
        divided = {n: call for n, call in enumerate(self._launches) if isinstance(call, Divided)}
        sizes = [call.new_turns().size for call in divided.values()]
        self._turns, self._closures = np.zeros(sum(sizes), np.int64), list[Array]()
        all_turns = np.split(self._turns, [*itertools.accumulate(sizes)])
        for (number, call), turns in zip(divided.items(), all_turns, strict=False):
            self._divide(number, call, turns)

    def run(self, threads: int) -> Array:
        """Returns each call's seconds, summed over its threads.

        The caller is one of the threads. No call is running when this returns or raises.
        """
        self._turns.fill(0)
        run = Rota(np.zeros(rota.BOARD, np.int64), self._tasks.copy(), self._calls.copy())
        work_together(lambda: self._work(run), lambda: _stop(run), threads)
        return run.calls["seconds"]

    def _divide(self, number: int, call: Divided, turns: Array) -> None:
        self._launches[number] = functools.partial(call.work, turns)
        self._closures.append(closure(call.loop, *call.arguments, turns))
        self._calls["closure"][number] = self._closures[-1].ctypes.data
        self._calls["room"][number] = call.parts // _PARTS_FOR_A_HAND or 1

    @np.errstate(all="ignore")  # overflow and NaN are findings here, not faults
    def _work(self, run: Rota) -> None:
        number, seconds = NONE, 0.0
        while (number := rota.work(*run, number, seconds)) != OVER:
            if number != NONE:
                start = kernel_clock()
                self._launches[number]()
                seconds = kernel_clock() - start


def _task_table(stages: Stages) -> Array:
    lengths = np.array([len(task) for stage in stages for task in stage], np.int64)
    widths = np.array([*map(len, stages)], np.int64)
    tasks = np.zeros(len(lengths), rota.TASK)
    tasks["stop"] = lengths.cumsum()
    tasks["first"] = tasks["call"] = tasks["stop"] - lengths
    tasks["after"] = np.repeat(widths.cumsum() - widths, widths)
    tasks["offered"], tasks["seconds_to_trade"] = NONE, _SECONDS_TO_TRADE
    return tasks


def _stop(run: Rota) -> None:
    run.board[rota.STOPPED] = True
