"""Dask's threaded scheduler runs the graph."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dask.callbacks import Callback

from tensortap import Profiler, UserError
from tensortap.pipeline.engine.executors import Threads
from tensortap.pipeline.engine.lowering import TaskGraph
from tests.support.models import build, ints, node, normal, saved
from tests.support.oracles import lite_statistics, runtime_tensors

CONVOLUTION = build(
    [node("Conv", "x w b", "conv", pads=[1] * 4), node("Relu", "conv", "y")],
    {"x": [1, 3, 64, 64]},
    {"w": normal(32, 3, 3, 3), "b": normal(32)},
)


def image(seed):
    return {"x": normal(1, 3, 64, 64, seed=seed)}


def assert_right(run, model, feeds):
    expected = runtime_tensors(model, feeds)
    for row in run.to_dict()["tensors"]:
        moments = lite_statistics(expected[row["name"]])[:2]
        assert (row["mean"], row["std"]) == pytest.approx(moments, abs=1e-6), row["name"]


def test_dask_schedules_every_task_of_every_run():
    profiler, ran = Profiler("example:segmenter", threads=2, blocks=2), []
    for _ in range(4):
        with Callback(pretask=lambda key, *_: ran.append(key)):
            assert profiler.run().to_dict()["tasks"] == len(ran) > 20
        ran.clear()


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

    graph = TaskGraph()
    later = graph.add("later", ran.append, [graph.add("fail", fail, [()])])
    graph.results = [task.key for task in later + graph.add("write", write, [()])]
    with pytest.raises(error):
        Threads(2).compute(lambda: graph)
    assert len(ran) == 1


def test_no_run_writes_over_an_earlier_one(tmp_path):
    profiler = Profiler(saved(CONVOLUTION, tmp_path), threads=2, blocks=2)
    for seed, run in enumerate([profiler.run(image(seed)) for seed in range(4)]):
        assert_right(run, CONVOLUTION, image(seed))
        expected = runtime_tensors(CONVOLUTION, image(seed))["y"]
        np.testing.assert_allclose(run.tensor("y"), expected, atol=1e-5)
        assert all(row["time_us"] > 0 and row["blocks"] == 2 for row in run.to_dict()["tensors"])


def test_each_run_of_a_plan_has_the_shapes_of_its_own_data(tmp_path):
    profiler = Profiler(saved(build([node("NonZero", "x", "y")], {"x": [3]}), tmp_path))
    for values in ([1, 0, 2], [0, 1, 2], [0, 0, 2], [1, 2, 3]):
        (row,) = profiler.run({"x": np.float32(values)}).to_dict()["tensors"]
        count = np.count_nonzero(values)
        assert (row["shape"], row["bytes"]) == ([1, count], 8 * count)


def test_a_bad_input_is_named_and_spoils_no_later_run(tmp_path):
    nodes = [node("Gather", "table ids", "rows"), node("Relu", "rows", "y")]
    good = {"ids": ints(1, 2, 3)}
    model = build(nodes, good, {"table": normal(4, 8)})
    profiler = Profiler(saved(model, tmp_path), threads=2, blocks=3)
    with pytest.raises(UserError, match="Layer 'rows' cannot be computed"):
        profiler.run({"ids": ints(1, 99, 3)})
    assert_right(profiler.run(good), model, good)


def test_callers_may_share_a_profiler_or_copy_it(tmp_path):
    profiler = Profiler(saved(CONVOLUTION, tmp_path), threads=2)
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda seed: profiler.run(image(seed)), range(24)))
    runs.append(pickle.loads(pickle.dumps(profiler)).run(image(24)))
    for seed, run in enumerate(runs):
        assert_right(run, CONVOLUTION, image(seed))
