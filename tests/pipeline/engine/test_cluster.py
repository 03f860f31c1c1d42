"""On a real cluster of two worker processes."""

import os
import pickle
import signal
import time
from collections import defaultdict
from contextlib import suppress
from urllib.parse import urljoin

import dask
import ml_dtypes
import numpy as np
import psutil
import pytest
import threadpoolctl
import zarr
from distributed import Client, LocalCluster, SchedulerPlugin, get_task_stream

from tensortap import Profiler, RunFailed, UserError, open_run, register_op
from tensortap.pipeline.engine.connections import local_cluster
from tests.support.models import build, ints, node, normal, saved
from tests.support.outside import real_inputs, real_model
from tests.support.services import fetched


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


def statistics(run):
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
    assert statistics(cluster) == statistics(threads)
    np.testing.assert_array_equal(cluster.tensor("norm_1"), threads.tensor("norm_1"))


def test_a_detectors_stages_are_blocks_on_both_workers_and_our_page_has_its_buffers(client):
    feeds, model = real_inputs("det4"), real_model("det4")
    expected, profiler = Profiler(model, threads=2).run(feeds), Profiler(model, client=client)
    for _ in range(2):  # the second run finds its plan on the workers
        with get_task_stream(client) as stream:
            run = profiler.run(feeds)
        assert statistics(run) == statistics(expected)
    stages = defaultdict(set)
    for task in (task for task in stream.data if task["key"][0][0].isdigit()):
        stages[task["key"][0]].add(task["worker"])
    assert sum(len(workers) == 2 for workers in stages.values()) >= 10
    page = " ".join(fetched(urljoin(client.dashboard_link, "tensortap")).split())
    summary = run.to_dict()
    assert f"{len(summary['tensors'])} tensors in {summary['memory']['buffers']} buffers" in page
    for row in summary["tensors"]:
        first, last = row["live"]
        bar = f'<rect x="{first}" width="{last - first + 0.7}" height="1"> <title>{row["name"]}<'
        assert bar in page.partition(f"<td>{row['buffer']}</td>")[2].partition("</tr>")[0]


def with_a_plugin(folder, op, function):
    """The plugin's layer lies between two convolutions, whose weights only the client has."""
    register_op(op, domain="test", elementwise=True)(function)
    nodes = [node("Conv", "x w", "a"), node(op, "a", "b", domain="test"), node("Conv", "b w", "y")]
    model = build(nodes, {"x": [1, 64, 8, 8]}, {"w": normal(64, 64, 1, 1)})
    model.opset_import.add(domain="test", version=1)
    return saved(model, folder), {"x": normal(1, 64, 8, 8)}


@pytest.mark.parametrize("workers", [2, 1])
def test_a_profile_survives_the_death_of_a_worker(tmp_path, workers):
    """With one worker, all that was sent is lost, and its nanny starts another."""
    fuse = tmp_path / "fuse"

    def die_once(x):
        with suppress(FileNotFoundError):
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    model, feeds = with_a_plugin(tmp_path, "DieOnce", die_once)
    expected = Profiler(model, blocks=2).run(feeds)
    fuse.touch()
    with Profiler(model, blocks=2, workers=workers, threads=1) as profiler:
        run = profiler.run(feeds, dump=True, output=tmp_path / "run")
    assert not fuse.exists()
    assert [{**row, "path": None} for row in statistics(run)] == statistics(expected)
    np.testing.assert_array_equal(open_run(tmp_path / "run").tensor("y"), expected.tensor("y"))


def test_no_task_is_still_running_when_a_run_fails(client, tmp_path):
    def one_fails(x):
        try:
            (tmp_path / "begun").touch(exist_ok=False)
        except FileExistsError:
            raise ValueError("the second block fails") from None
        time.sleep(1.5)
        (tmp_path / "ended").touch()
        return x

    model, feeds = with_a_plugin(tmp_path, "OneFails", one_fails)
    with pytest.raises(UserError, match="second block"):
        Profiler(model, blocks=2, client=client).run(feeds)
    assert (tmp_path / "ended").exists()


@pytest.mark.parametrize("by_address", [False, True])
def test_an_adaptive_cluster_with_no_workers_gets_one(by_address):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    local |= {"threads_per_worker": 1, "processes": False}
    with LocalCluster(n_workers=0, **local) as cluster, Client(cluster) as client:
        impatient = dask.config.set({"distributed.scheduler.no-workers-timeout": "1s"})
        with impatient, pytest.raises(RunFailed, match="no workers after 1 s"):
            Profiler("example:segmenter", client=client)
        cluster.adapt(minimum=0, maximum=2, interval="100ms")
        place = {"scheduler": cluster.scheduler_address} if by_address else {"client": client}
        with Profiler("example:segmenter", blocks=2, **place) as profiler:
            assert statistics(profiler.run()) == statistics(
                Profiler("example:segmenter", blocks=2).run()
            )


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
