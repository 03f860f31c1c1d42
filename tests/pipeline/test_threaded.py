import threading

import dask
import pytest
from dask.task_spec import Task, TaskRef
from hypothesis import given
from hypothesis import strategies as st

from tensortap.pipeline.lowering import TaskGraph, TaskGroup
from tensortap.pipeline.threaded import compute_on_threads


def graph_of(tasks, results, priorities=None):
    pairs = zip(tasks, priorities or [0] * len(tasks), strict=True)
    return TaskGraph([TaskGroup(t.key, {t.key: t}, priority) for t, priority in pairs], results, [])


@given(st.data(), st.integers(1, 30), st.integers(1, 5))
def test_any_graph_gives_what_dask_gives(data, count, threads):
    tasks = []
    for number in range(count):
        reads = data.draw(st.lists(st.sampled_from(tasks), max_size=3)) if tasks else []
        given = (TaskRef(task.key) for task in reads)
        tasks.append(Task(f"task{number}", lambda *values: hash(values), number, *given))
    results = [task.key for task in data.draw(st.lists(st.sampled_from(tasks), min_size=1))]
    priorities = [data.draw(st.integers(-3, 3)) for _ in tasks]
    expected = dask.get({task.key: task for task in tasks}, results)
    assert compute_on_threads(graph_of(tasks, results, priorities), threads) == list(expected)


def test_ready_tasks_run_in_the_order_of_their_priorities():
    ran = []
    tasks = [Task(key, ran.append, key) for key in "abcd"]
    compute_on_threads(graph_of(tasks, [*"abcd"], [0, 2, -1, 2]), 1)
    assert ran == [*"bdac"]


def test_every_thread_wakes_for_the_blocks_of_a_later_stage():
    together = threading.Barrier(4, timeout=60)
    blocks = [Task(key, lambda _: together.wait(), TaskRef("first")) for key in "abcd"]
    arrivals = compute_on_threads(graph_of([Task("first", int), *blocks], [*"abcd"]), 4)
    assert sorted(arrivals) == [0, 1, 2, 3]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failure_waits_for_running_tasks_and_starts_no_more(error):
    started, failing, ran = threading.Event(), threading.Event(), []

    def fail():
        started.wait(60)
        failing.set()
        raise error

    def write():
        started.set()
        failing.wait(60)
        ran.append(sum(range(2_000_000)))

    later = Task("later", ran.append, TaskRef("fail"))
    with pytest.raises(error):
        compute_on_threads(
            graph_of([Task("fail", fail), Task("write", write), later], ["later"]), 2
        )
    assert len(ran) == 1
