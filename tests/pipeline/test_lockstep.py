import itertools
import signal
import threading
import time
from functools import partial

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortap.ops.launches import Divided
from tensortap.ops.loops.atomics import count_of, count_up
from tensortap.ops.loops.posix import sleep_microseconds, thread_seconds
from tensortap.ops.loops.turns import take
from tensortap.ops.loops.vectors import address
from tensortap.pipeline import lockstep
from tensortap.pipeline.lockstep import Lockstep
from tensortap.pipeline.rota import NONE, Rota

loop = numba.njit(nogil=True)


@pytest.fixture(autouse=True, scope="module")
def any_task_is_worth_a_trade():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lockstep, "_SECONDS_TO_TRADE", 0)
        yield


def counter():
    return np.zeros(1, np.int64)


@loop
def note(log, length, number, microseconds, turns):
    """As each part begins and ends."""
    for part in range(len(turns) - 1):
        if take(turns, part, 0):
            log[count_up(address(length, 0))] = number
            sleep_microseconds(microseconds)
            log[count_up(address(length, 0))] = number


@loop
def meet(arrived, left, count, turns):
    """Waits for so many threads, for a minute at most. The later arrivals stay longer."""
    place = count_up(address(arrived, 0))
    for _ in range(60_000):
        if count_of(address(arrived, 0)) < count:
            sleep_microseconds(1000)
    sleep_microseconds(10_000 * place)
    count_up(address(left, 0))


@loop
def fail_in_company(arrived, turns):
    meet(arrived, np.zeros(1, np.int64), 2, turns)
    raise ValueError("as planned")


@loop
def burn(seconds, count, turns):
    until = thread_seconds() + seconds
    while thread_seconds() < until:
        pass
    count[0] += 1


calls = st.tuples(st.booleans(), st.integers(1, 6))


@given(st.lists(st.lists(st.lists(calls, max_size=6), max_size=5), max_size=4), st.integers(1, 4))
def test_parts_are_done_once_in_the_order_of_calls_and_stages(shapes, threads):
    log, length, places = np.zeros(2000, np.int64), counter(), []

    def call(place, is_compiled, parts):
        divided = Divided(note, log, length, len(places), 30 * place[1], parts=parts)
        places.extend([place] * 2 * parts)
        return divided if is_compiled else partial(divided)

    stages = [
        [[call((s, t, n), *c) for n, c in enumerate(task)] for t, task in enumerate(stage)]
        for s, stage in enumerate(shapes)
    ]
    repeated = Lockstep(stages)
    for _ in range(2):
        length[0] = 0
        repeated.run(threads)
        seen = [places[number] for number in log[: length[0]]]
        assert sorted(seen, key=lambda place: place[:2]) == places
        assert [place[0] for place in seen] == [place[0] for place in places]


@pytest.mark.parametrize("seconds", [0.01, 0.3])
def test_every_thread_wakes_for_the_tasks_of_a_later_stage(seconds):
    together, arrivals = threading.Barrier(4, timeout=60), []
    wide = [[lambda: arrivals.append(together.wait())]] * 4
    Lockstep([wide, [[partial(time.sleep, seconds)]], wide]).run(4)
    assert sorted(arrivals) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_idle_threads_join_a_divided_call_and_its_task_waits_for_them_all():
    arrived, left, seen = counter(), counter(), []
    task = [Divided(meet, arrived, left, 3, parts=6), lambda: seen.append(left[0])]
    Lockstep([[[partial(time.sleep, 0.01), *task]]]).run(5)
    assert seen == [3]


def test_a_call_is_charged_what_all_its_threads_computed():
    seconds = Lockstep([[[Divided(burn, 0.01, count := counter(), parts=2)]]]).run(1)
    assert count == 1
    assert seconds[0] >= 0.01  # the loop reads the same clock


def test_a_call_in_python_is_charged_by_the_clock_that_leaves_out_compiling(monkeypatch):
    monkeypatch.setattr(lockstep, "kernel_clock", itertools.count().__next__)
    repeated = Lockstep([[[tuple, tuple]]])
    assert [repeated.run(1).tolist() for _ in range(2)] == [[1, 1], [1, 1]]


def test_a_failure_in_a_shared_call_starts_no_more():
    later = []
    task = [Divided(fail_in_company, counter(), parts=4), partial(later.append, 1)]
    with pytest.raises(ValueError, match="as planned"):
        Lockstep([[task]]).run(2)
    assert not later


@pytest.mark.parametrize("caller_is_idle", [False, True])
def test_an_interrupt_ends_a_long_run_of_compiled_calls(caller_is_idle):
    count, together = counter(), threading.Barrier(2, timeout=60)

    def start():
        """Whichever thread ends this stage goes on to make every later call."""
        together.wait()
        is_caller = threading.current_thread() is threading.main_thread()
        if is_caller != caller_is_idle:
            time.sleep(0.05)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)

    long = Lockstep([[[start], [start]], *[[[Divided(burn, 0.01, count, parts=1)]]] * 3000])
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            long.run(2)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert count < 3000


def uneven_tasks(monkeypatch, threads, then=lambda: None):
    """Two tasks of four calls. The second's first call lasts until the first is on offer."""
    begun, runs = threading.Event(), []
    monkeypatch.setattr(lockstep, "Rota", lambda *tables: runs.append(Rota(*tables)) or runs[0])

    def wait_for_an_offer():
        for _ in range(60_000):
            if runs[0].tasks[1]["offered"] != NONE:
                return
            time.sleep(0.001)

    def sign(task):
        threads[task].append(threading.get_ident())

    quick = [lambda: (sign(0), begun.wait(60)), *[partial(sign, 0)] * 3]
    slow = [lambda: (sign(1), begun.set(), wait_for_an_offer(), then()), *[partial(sign, 1)] * 3]
    return [quick, slow]


def test_a_thread_that_is_ahead_takes_over_the_hindmost_task(monkeypatch):
    threads = [], []
    ahead, behind = uneven_tasks(monkeypatch, threads)
    together = threading.Barrier(2, timeout=60)  # or one thread might end both tasks
    for task in (ahead, behind):
        task[-1] = partial(lambda last: (last(), together.wait()), task[-1])
    Lockstep([[ahead, behind]]).run(2)
    quick, slow = threads[0][0], threads[1][0]
    assert threads == ([quick, quick, slow, slow], [slow, quick, quick, quick])


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failure_frees_a_thread_that_waits_to_trade_and_starts_no_more(monkeypatch, error):
    def fail():
        raise error

    threads, later = ([], []), []
    with pytest.raises(error):
        Lockstep([uneven_tasks(monkeypatch, threads, fail), [[partial(later.append, 1)]]]).run(2)
    assert [len(calls) for calls in (*threads, later)] == [2, 1, 0]
