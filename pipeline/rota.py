"""Which thread makes which call of a replay. It is compiled, so that no thread waits for the GIL.

A stage's tasks are about equal, but cores are not: a laptop has two kinds, and a virtual machine
shares them. So a thread with no task joins another's call, if that is divided. Not all calls are,
so a thread that is halfway through a long task, and ahead, also trades with the hindmost.
"""

from typing import Any, NamedTuple

import numpy as np

from tensortap.ops.compiled import compiled, inlined
from tensortap.ops.loops.atomics import count_of, count_up, count_up_from
from tensortap.ops.loops.closures import invoke
from tensortap.ops.loops.posix import give_way, sleep_microseconds, thread_seconds, wall_seconds
from tensortap.ops.loops.vectors import address
from tensortap.ops.tensors import Array

NONE, OVER = -1, -2

# A call has `room` for so many threads. One with no `closure` is Python's to make.
CALL = np.dtype([("closure", "i8"), ("room", "i8"), ("task", "i8"), ("seconds", "f8")])
# A task is the calls from `first` to `stop`, and starts when `after` tasks have ended. So many
# `hands` are in its current `call`, which has `room` for more. It is to be traded for `offered`.
TASK = np.dtype(
    [(name, "i8") for name in ("first", "stop", "after", "call", "hands", "room", "offered")]
    + [("seconds_to_trade", "f8")]
)
# The places on the board. LOCK is odd while held, and NEWS counts what an idle thread should see.
LOCK, NEWS, STARTED, ENDED, STOPPED, BOARD = range(6)

_SECONDS_FROM_PYTHON = 0.1  # which alone can see Ctrl-C
_SECONDS_AWAKE, _NAP_MICROSECONDS = 1e-3, 100  # waking from a nap takes as long as a brief call


class Rota(NamedTuple):
    board: Array
    tasks: Array
    calls: Array


@compiled
def work(board: Array, tasks: Array, calls: Array, made: int, seconds: float) -> int:
    """Makes calls up to one that is Python's, which must come back as `made`, with its `seconds`.

    Returns that call, or OVER, or NONE if it is time for Python to look up from a wait.
    """
    rota, deadline = Rota(board, tasks, calls), wall_seconds() + _SECONDS_FROM_PYTHON
    while True:
        _lock(board)
        number, news = _following(rota, made, seconds), board[NEWS]
        count_up(address(board, LOCK))
        if number == OVER or wall_seconds() > deadline:
            return number
        if number == NONE:
            _wait(board, news, deadline)
        elif calls[number].closure:
            began = thread_seconds()
            invoke(calls[number].closure)
            seconds = thread_seconds() - began
        else:
            return number
        made = number


@inlined
def _lock(board: Array) -> None:
    lock = address(board, LOCK)
    while not count_up_from(lock, count_of(lock) & -2):
        give_way()


@inlined
def _wait(board: Array, news: int, deadline: float) -> None:
    now = began = wall_seconds()
    while now < deadline and count_of(address(board, NEWS)) == news:
        if count_of(address(board, STOPPED)):
            return
        if now < began + _SECONDS_AWAKE:
            give_way()
        else:
            sleep_microseconds(_NAP_MICROSECONDS)
        now = wall_seconds()


@inlined
def _following(rota: Rota, made: int, seconds: float) -> int:
    number = NONE if made == NONE else _leave_call(rota, made, seconds)
    if number == NONE:
        number = _find_task(rota)
    if rota.board[STOPPED] or rota.board[ENDED] == len(rota.tasks):
        return OVER
    if number == NONE:
        return NONE
    task = rota.tasks[number]
    task.hands, task.room = task.hands + 1, task.room - 1
    return int(task.call)


@inlined
def _leave_call(rota: Rota, made: int, seconds: float) -> int:
    """No part is left for a newcomer. The last thread to leave goes on with the task."""
    number = int(rota.calls[made].task)
    task = rota.tasks[number]
    rota.calls[made].seconds += seconds
    task.hands, task.room = task.hands - 1, 0
    task.seconds_to_trade -= seconds
    if task.hands:
        return NONE
    task.call += 1
    goes_on, offered = _open_call(rota, task), int(task.offered)
    if offered != NONE:
        task.offered = NONE
        count_up(address(rota.board, NEWS))
        _open_call(rota, rota.tasks[offered])
        return offered
    is_halfway = task.call == (task.first + task.stop) // 2
    return NONE if not goes_on or (is_halfway and _offer(rota, number)) else number


@inlined
def _find_task(rota: Rota) -> int:
    """A new one, or else the one with room that has the fewest hands and is furthest behind."""
    board, tasks, _ = rota
    while _may_start(rota):
        board[STARTED] += 1
        if _open_call(rota, tasks[board[STARTED] - 1]):
            return int(board[STARTED] - 1)
    found, least = NONE, np.inf
    for number in _stage(rota):
        served = tasks[number].hands + _progress(tasks[number])
        if tasks[number].room and served < least:
            found, least = number, served
    return found


@inlined
def _open_call(rota: Rota, task: Any) -> bool:
    """False if the task has no more."""
    has_more = bool(task.call < task.stop)
    task.room = rota.calls[task.call].room if has_more else 0
    rota.board[ENDED] += not has_more
    if task.room != 1:
        count_up(address(rota.board, NEWS))
    return has_more


@inlined
def _offer(rota: Rota, number: int) -> bool:
    """Leave the task to the hindmost's thread. Tasks that wait to start even things out anyway."""
    task = hindmost = rota.tasks[number]
    if task.seconds_to_trade > 0 or _may_start(rota):
        return False
    for other in _stage(rota):
        is_untraded = rota.tasks[other].seconds_to_trade < np.inf
        if is_untraded and _progress(rota.tasks[other]) < _progress(hindmost):
            hindmost = rota.tasks[other]
    if hindmost.first == task.first:
        return False
    task.seconds_to_trade = hindmost.seconds_to_trade = np.inf
    task.room, hindmost.room, hindmost.offered = 0, 0, number
    return True


@inlined
def _may_start(rota: Rota) -> bool:
    board, tasks, _ = rota
    return bool(board[STARTED] < len(tasks) and tasks[board[STARTED]].after <= board[ENDED])


@inlined
def _stage(rota: Rota) -> range:
    """Its tasks that have started."""
    started = rota.board[STARTED]
    return range(rota.tasks[started - 1].after if started else 0, started)


@inlined
def _progress(task: Any) -> float:
    return float(1 - (task.stop - task.call) / max(1, task.stop - task.first))
