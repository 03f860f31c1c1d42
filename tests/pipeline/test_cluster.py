"""On a real cluster of two worker processes."""

import pickle
from collections import Counter

import ml_dtypes
import numpy as np
import psutil
import pytest
import threadpoolctl
import zarr
from distributed import SchedulerPlugin, get_task_stream

from tensortap import Profiler, UserError, open_run
from tensortap.pipeline.connections import local_cluster
from tests.support.models import build, ints, node, normal, saved


@pytest.fixture(scope="module")
def client():
    cluster = local_cluster(workers=2, threads=1, dashboard=True)
    yield cluster.client
    cluster.close()


class Watcher(SchedulerPlugin):
    name = "watcher"

    def update_graph(self, scheduler, *, annotations, tasks, **_):
        self.annotations = annotations
        self.graph_bytes = sum(len(pickle.dumps(scheduler.tasks[key].run_spec)) for key in tasks)


def watched(client):
    def look(dask_scheduler):
        watcher = dask_scheduler.plugins["watcher"]
        return watcher.annotations, watcher.graph_bytes

    return client.run_on_scheduler(look)


def figures(run):
    return [{**row, "time_us": 0} for row in run.to_dict()["tensors"]]


def test_annotations_arrive_and_a_convolution_runs_on_two_workers(client, tmp_path):
    nodes = [
        node("Conv", "x w", "a", name="wide/conv"),
        node("Relu", "a", "b"),
        node("Neg", "b", "y"),
    ]
    feeds = {"x": normal(1, 128, 64, 64)}
    model = saved(build(nodes, feeds, {"w": normal(256, 128, 3, 3)}), tmp_path)
    client.register_plugin(Watcher())
    with get_task_stream(client) as stream:
        run = Profiler(model, client=client).run(feeds)
    blocks = [task for task in stream.data if "wide_conv" in task["key"][0]]
    assert len({task["worker"] for task in blocks}) == len(blocks) == 2
    annotations, graph_bytes = watched(client)
    rows = run.to_dict()["tensors"]
    for key in (task["key"] for task in blocks):
        assert annotations["tensortap_buffers"][key] == {r["name"]: r["buffer"] for r in rows}
        assert annotations["tensortap_live"][key] == {r["name"]: tuple(r["live"]) for r in rows}
        assert key in annotations["priority"]
    assert graph_bytes < 50_000, "neither the weights nor the input ride in the graph"


def test_workers_give_the_bits_of_threads_and_write_the_dump(client, tmp_path):
    options = {"fill": "random", "dump_only": "norm_1*"}
    for name, place in (("threads", {"threads": 2}), ("cluster", {"client": client})):
        Profiler("example:segmenter", precision="fp16", **place).run(
            output=tmp_path / name, **options
        )
    threads, cluster = open_run(tmp_path / "threads"), open_run(tmp_path / "cluster")
    assert figures(cluster) == figures(threads)
    np.testing.assert_array_equal(cluster.tensor("norm_1"), threads.tensor("norm_1"))


@pytest.mark.parametrize("blocks", [None, 2])
def test_brief_stages_share_a_task_unless_the_blocks_are_given(client, tmp_path, blocks):
    """Brief stages lie on both sides of a long one, and a skip connection crosses it."""
    layers = ["x point a", "a point b", "b wide c", "c back d", "d point e"]
    pads = {"wide": [1] * 4}
    nodes = [
        node("Conv", [x, w], [y], pads=pads.get(w, [0] * 4)) for x, w, y in map(str.split, layers)
    ]
    shapes = {"point": (128, 128, 1, 1), "wide": (384, 128, 3, 3), "back": (128, 384, 1, 1)}
    feeds, weights = {"x": normal(1, 128, 64, 64)}, {n: normal(*s) for n, s in shapes.items()}
    model = saved(build([*nodes, node("Add", "a e", "y")], feeds, weights, ["y", "d"]), tmp_path)
    expected = Profiler(model, threads=2, blocks=blocks).run(feeds)
    profiler = Profiler(model, client=client, blocks=blocks)
    for _ in range(2):  # the second run finds its programs on the workers
        with get_task_stream(client) as stream:
            run = profiler.run(feeds)
        assert figures(run) == figures(expected)
        for name in "yd":
            np.testing.assert_array_equal(run.tensor(name), expected.tensor(name))
    labels = (task["key"][0].split("-")[0] for task in stream.data)
    tasks = Counter(label for label in labels if label[0].isdigit())
    bundled = {"000_a..b": 1, "001_c": 2, "002_d..y": 1}
    assert tasks == bundled if blocks is None else list(tasks.values()) == [2] * 5


def test_a_second_run_is_not_answered_with_the_first(client, tmp_path):
    model = saved(build([node("Neg", "x", "y")], {"x": [2]}), tmp_path)
    profiler = Profiler(model, client=client, mem_reuse=False)
    for value in (1, 2):
        assert (
            profiler.run({"x": np.full(2, value, np.float32)}).tensor("y").tolist() == [-value] * 2
        )


def test_a_layer_that_fails_on_a_worker_is_named(client, tmp_path):
    feeds = {"i": ints(7)}
    model = saved(build([node("Gather", "table i", "y")], feeds, {"table": normal(3)}), tmp_path)
    with pytest.raises(UserError, match=r"Layer 'y'.*index 7"):
        Profiler(model, client=client).run(feeds)


def test_blas_threads_are_not_oversubscribed(client):
    Profiler("example:segmenter", client=client).run()
    for pools in client.run(threadpoolctl.threadpool_info).values():
        assert {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"} == {1}


def test_everything_listens_on_loopback(client):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [
        s for process in processes if process.is_running() for s in process.net_connections()
    ]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_scheduler_flag(client, cli):
    on_cluster = cli(
        "profile", "example:segmenter", "--json", "--scheduler", client.scheduler.address
    )
    on_threads = cli("profile", "example:segmenter", "--json", "--threads", 2)
    assert on_cluster.json["tensors"][-1]["std"] == on_threads.json["tensors"][-1]["std"]


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")  # of the statistics
@pytest.mark.parametrize("placement", ["threads", "cluster"])
def test_every_dtype_is_dumped_exactly(client, tmp_path, placement):
    integers = [np.dtype(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8)]
    floats = [np.dtype(name) for name in ("f2", "f4", "f8", "c8", "c16")]
    narrow = [np.dtype(getattr(ml_dtypes, n)) for n in ("bfloat16", "float8_e5m2", "float8_e4m3fn")]
    feeds = {t.name: np.array([np.iinfo(t).min, 1, np.iinfo(t).max - 1], t) for t in integers}
    feeds |= {t.name: np.array([0.1, -1 / 3, 7]).astype(t) for t in floats + narrow}
    feeds["bool"] = np.array([True, False, True])
    nodes = [node("Transpose", [name], [f"{name} out"]) for name in feeds]
    model = saved(
        build(nodes, feeds, outputs=[f"{name} out" for name in feeds], opset=21), tmp_path
    )
    profiler = Profiler(model, blocks=2, client=client if placement == "cluster" else None)
    run = profiler.run(feeds, output=tmp_path / "run", dump=True)
    for row, given in zip(run.to_dict()["tensors"], feeds.values(), strict=True):
        expected = given.astype("f4") if given.dtype in narrow else given
        stored = zarr.open_array(tmp_path / "run" / row["path"])[...]
        np.testing.assert_array_equal(stored, expected, strict=True)
