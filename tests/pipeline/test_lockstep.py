import threading
import time
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortap.ops.launches import Divided
from tensortap.pipeline import lockstep
from tensortap.pipeline.lockstep import Lockstep


def run_in_lockstep(stages, threads):
    Lockstep(stages).run(threads)


@pytest.fixture(autouse=True, scope="module")
def any_task_is_worth_a_trade():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lockstep, "_FEWEST_SECONDS", 0)
        yield


@given(st.lists(st.lists(st.integers(0, 8), max_size=5), max_size=5), st.integers(1, 4))
def test_calls_are_made_once_in_order_and_a_stage_after_the_one_before(lengths, threads):
    seen = []

    def call(stage, task, number):
        seen.append((stage, task, number))
        time.sleep(1e-4 * task)
        seen.append((stage, task, number))

    def divided(work):
        """Whichever thread comes first does it all."""
        firsts = iter([work])
        return Divided(lambda _: next(firsts, tuple)(), parts=8)

    stages = [
        [[partial(call, s, t, n) for n in range(length)] for t, length in enumerate(tasks)]
        for s, tasks in enumerate(lengths)
    ]
    mixed = [[[divided(c) if sum(c.args) % 2 else c for c in t] for t in s] for s in stages]
    run_in_lockstep(mixed, threads)
    expected = [c.args for stage in stages for task in stage for c in task for _ in range(2)]
    assert sorted(seen, key=lambda place: place[:2]) == expected
    assert [place[0] for place in seen] == [place[0] for place in expected]


def test_every_thread_wakes_for_the_tasks_of_a_later_stage():
    together, arrivals = threading.Barrier(4, timeout=60), []
    wide = [[lambda: arrivals.append(together.wait())]] * 4
    run_in_lockstep([wide, [[partial(time.sleep, 0.01)]], wide], 4)
    assert sorted(arrivals) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_idle_threads_join_a_divided_call_and_its_task_waits_for_them_all():
    together, given, ended, seen = threading.Barrier(3, timeout=60), [], [], []

    def loop(turns):
        given.append(turns)
        time.sleep(0.01 * together.wait())
        ended.append(None)

    task = [partial(time.sleep, 0.01), Divided(loop, parts=6), lambda: seen.append(len(ended))]
    run_in_lockstep([[task], [task]], 5)
    assert seen == [3, 6]
    assert [turns is given[0] for turns in given] == [True] * 3 + [False] * 3


def test_every_call_of_every_run_has_fresh_turns():
    seen = []

    def loop(turns):
        seen.append(turns.tolist())
        turns += 1

    repeated = Lockstep([[[Divided(loop, parts=1), Divided(loop, parts=2)]]])
    repeated.run(1)
    repeated.run(1)
    assert seen == [[0, 0], [0, 0, 0]] * 2


def test_a_failure_in_a_shared_call_starts_no_more():
    together, later = threading.Barrier(2, timeout=60), []
    failing = Divided(lambda _: 1 / together.wait(), parts=4)
    with pytest.raises(ZeroDivisionError):
        run_in_lockstep([[[failing, partial(later.append, 1)]]], 2)
    assert not later


def uneven_tasks(monkeypatch, threads, then=lambda: None):
    """Two tasks of four calls. The second's first call lasts until the first is on offer."""
    begun, offering, offer = threading.Event(), threading.Event(), lockstep._Run._offer
    monkeypatch.setattr(lockstep._Run, "_offer", lambda *given: offering.set() or offer(*given))

    def note(task):
        threads[task].append(threading.get_ident())

    quick = [lambda: (note(0), begun.wait(60)), *[partial(note, 0)] * 3]
    slow = [lambda: (note(1), begun.set(), offering.wait(60), then()), *[partial(note, 1)] * 3]
    return [quick, slow]


def test_a_thread_that_is_ahead_takes_over_the_hindmost_task(monkeypatch):
    threads = [], []
    run_in_lockstep([uneven_tasks(monkeypatch, threads)], 2)
    quick, slow = threads[0][0], threads[1][0]
    assert threads == ([quick, quick, slow, slow], [slow, quick, quick, quick])


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failure_frees_a_thread_that_waits_to_trade_and_starts_no_more(monkeypatch, error):
    def fail():
        raise error

    threads, later = ([], []), []
    with pytest.raises(error):
        run_in_lockstep([uneven_tasks(monkeypatch, threads, fail), [[partial(later.append, 1)]]], 2)
    assert [len(calls) for calls in (*threads, later)] == [2, 1, 0]
