"""`batch` on real `dask scheduler` and `dask worker` processes, and what survives a kill."""

import json
import os
import pickle
import re
import resource
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import dask
import distributed
import psutil
import pytest
import trustme

import tensortap
from tensortap.pipeline.engine.cluster import Cluster
from tensortap.pipeline.ir.sources import FileStamp
from tests.support.batches import HELD_FROM, SAMPLES, Gated, comparable, conv_model, eventually
from tests.support.commands import PROGRAM, Result
from tests.support.models import normal, saved
from tests.support.outside import unavailable
from tests.support.services import ComposeCluster, browser, fetched, kill, running

_PLOTTED_NAMES = """[...Bokeh.documents[0]._all_models.values()]
    .flatMap(model => [...(model.data?.name ?? model.data?.get?.("name") ?? [])]).join()"""
_FAILING_RECONNECTION = """
import distributed

async def fail(timeout):
    raise ValueError("IOStream is not idle")

async def reconnect(client, original=distributed.Client._reconnect):
    client._ensure_connected = fail
    await original(client)

distributed.Client._reconnect = reconnect
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return Gated.made_in(tmp_path_factory.mktemp("job"))


@pytest.fixture
def job(made):
    yield made
    made.open()


@pytest.fixture(scope="module")
def uninterrupted(made):
    places = made.folder / "model.onnx", made.folder / "data"
    options = {"precision": "fp16", "plugins": str(made.folder / "gate.py"), "threads": 2}
    return comparable(tensortap.batch(*places, output=made.folder / "threads", **options).to_dict())


@pytest.fixture(scope="module")
def cluster():
    with ComposeCluster() as cluster:
        yield cluster.start(workers=2)


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster.address, set_as_default=False) as client:
        yield client


@contextmanager
def held(job, store, *flags, environment=()):
    """The command as a process, once it has come to the closed gate."""
    job.close()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with running([*PROGRAM, *job.command(store, *flags)], environment, **pipes) as process:
        job.holder()
        yield process


def ended(process):
    out, err = process.communicate(timeout=120)
    return Result(process.returncode, out, err)


def assert_failed(result, word):
    assert (result.code, result.out) == (3, ""), result.err
    assert word in result.err and "Traceback" not in result.err


def test_workers_give_the_result_of_threads(cluster, client, job, uninterrupted, cli):
    job.forget()
    result = cli(*job.command("run", "--scheduler", cluster.address)).json
    assert (comparable(result), result["computed"]) == (uninterrupted, SAMPLES)
    assert set(job.seen().values()) == set(client.run(os.getpid).values())
    kept = client.run(lambda dask_worker: [n for n in dask_worker.plugins if "tensortap" in n])
    assert not any(kept.values())


def test_workers_that_cannot_see_the_model_are_sent_it(cluster, client, job, cli):
    """With a target that folds weights, and that binds the plugin's operator on the worker."""
    commands = [
        job.command("run", "--target", "opencl", "--overwrite"),
        ["profile", job.folder / "model.onnx", "--sample", job.folder / "data/001.npz", "--json"],
    ]
    commands[1] += ["--target", "opencl", "--plugin", job.folder / "gate.py"]
    client.run(setattr, FileStamp, "is_current", lambda _: False)
    try:
        results = [cli(*command, "--scheduler", cluster.address) for command in commands]
    finally:
        client.run(setattr, FileStamp, "is_current", lambda file: file.of(Path(file.path)) == file)
    assert "it is sent to them" in results[0].err
    for command, result in zip(commands, results, strict=True):
        here, there = ([row["max"] for row in r.json["tensors"]] for r in (cli(*command), result))
        assert there == here


def test_places_that_workers_cannot_reach_are_refused(cluster, job, cli, tmp_path):
    private = Path("/proc/self/cwd")  # another folder in each process
    if not private.exists():
        unavailable("needs /proc")
    flags = ["--scheduler", cluster.address]
    cli(*job.command(private / "run", *flags)).assert_refused("Not every worker can write")
    (tmp_path / "data").symlink_to(job.folder / "data")
    command = job.command("run", *flags)
    cli(*command[:2], private / "data", *command[3:]).assert_refused("Not every worker can see")
    assert not (tmp_path / "run").exists()


def test_another_version_on_a_worker_is_refused(cluster, job, cli, tmp_path):
    (tmp_path / "tensortap-0.0.1.dist-info").mkdir()
    (tmp_path / "tensortap-0.0.1.dist-info/METADATA").write_text("Name: tensortap\nVersion: 0.0.1")
    worker = cluster.add_worker(cwd=tmp_path)  # `python -m` looks there first
    results = [
        cli(*command, "--scheduler", cluster.address)
        for command in (job.command("run"), ["profile", "example:segmenter"])
    ]
    kill(worker)
    cluster.wait_for(workers=2)
    for result in results:
        result.assert_refused("has 0.0.1", "same version")


def test_killing_a_worker_loses_nothing(cluster, job, uninterrupted, tmp_path):
    with held(job, tmp_path / "run", "--scheduler", cluster.address) as process:
        os.kill(job.holder(), signal.SIGKILL)
        job.open()
        result = ended(process)
    assert (comparable(result.json), result.json["computed"]) == (uninterrupted, SAMPLES)
    cluster.wait_for(workers=2)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_killed_client_is_resumed(cluster, job, uninterrupted, cli, on_cluster):
    flags = ["--scheduler", cluster.address] if on_cluster else ["--threads", 1]
    with held(job, "run", *flags):
        stored = eventually(lambda: tensortap.open_batch("run").to_dict()["samples"])
    assert stored <= HELD_FROM
    assert "the same command resumes it" in cli("show", "run").out
    job.forget()
    job.open()
    result = cli(*job.command("run", *flags)).json
    assert comparable(result) == uninterrupted
    assert result["computed"] <= SAMPLES - stored
    if not on_cluster:  # a cluster's workers finish the shards that they had begun
        assert sorted(job.seen()) == list(range(HELD_FROM, SAMPLES))
        assert result["computed"] == SAMPLES - HELD_FROM


def test_threads_work_side_by_side_and_stop_when_the_store_is_removed(job, cli):
    job.close()
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(cli, *job.command("run", "--threads", 2))
        try:
            eventually(lambda: {HELD_FROM, HELD_FROM + 3} <= job.seen().keys(), 30)
            shutil.rmtree("run")
        finally:
            job.open()
    assert_failed(result.result(), "removed or replaced")
    assert not Path("run").exists()


def test_a_full_disk_fails_the_run_and_keeps_what_was_stored(job, uninterrupted, cli):
    if not psutil.LINUX:
        unavailable("needs prlimit")
    with held(job, "run", "--threads", 1) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))
        job.open()
        assert_failed(ended(process), "File too large")
    assert cli("show", "run", "--json").json["samples"] == HELD_FROM
    assert comparable(cli(*job.command("run")).json) == uninterrupted


def test_a_detached_run_outlives_its_client_and_its_driver(
    cluster, client, job, uninterrupted, cli
):
    job.close()
    result = cli(*job.command("run", "--scheduler", cluster.address, "--detach"))
    assert (result.code, result.json["complete"]) == (0, False)
    job.holder()
    assert re.search(r"\b[1-9]\d? of 40 samples done", cli("show", "run").out)
    graph = client.run_on_scheduler(
        lambda dask_scheduler: [pickle.dumps(t.run_spec) for t in dask_scheduler.tasks.values()]
    )
    assert len(graph) > 1 and not any(b"wide/conv" in task for task in graph), "no model rides"
    tasks = client.processing()
    driver = next(worker for worker in tasks if "tensortap_driver" in str(tasks[worker]))
    os.kill(client.run(os.getpid)[driver], signal.SIGKILL)
    job.open()
    eventually(lambda: tensortap.open_batch("run").to_dict()["complete"])
    assert comparable(cli("show", "run", "--json").json) == uninterrupted
    cluster.wait_for(workers=2)


def test_a_browser_finds_our_groups_and_our_page(cluster, client, job, tmp_path):
    with (
        browser(tmp_path / "browser") as tab,
        held(job, tmp_path / "run", "--scheduler", cluster.address) as process,
    ):
        tab.call("Page.navigate", url=f"{cluster.dashboard}/groups")
        tab.shows("model_fp16", _PLOTTED_NAMES)
        tab.value("document.querySelector('a[href=tensortap]').click()")
        newest = tab.shows(
            "<b>square</b>\tenergy\t1", "document.querySelector('section').innerText"
        )
        assert 5 < int(re.search(r"(\d+) of 40 samples done", newest)[1]) <= HELD_FROM
        job.open()
        assert ended(process).code == 0

    profiler = tensortap.Profiler(saved(conv_model(), tmp_path), precision="bf16", client=client)
    profiler.run({"x": normal(1, 3, 8, 8) * 1e30})
    spans = client.run_on_scheduler(
        lambda dask_scheduler: [
            (*span.name, group.name)
            for span in dask_scheduler.extensions["spans"].spans.values()
            for group in span.groups
        ]
    )
    assert re.search(r"'tensortap', 'model_bf16', '000_wide_conv", str(spans))
    assert re.search(r"'tensortap', 'model_fp16', 'model_fp16-", str(spans))
    assert "<h2>model_bf16</h2>" in fetched(f"{cluster.dashboard}/tensortap")


def test_over_tls_until_the_scheduler_is_lost(job, uninterrupted, cli, tmp_path):
    def settings(name):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(tmp_path / f"{name}-ca.pem")
        authority.issue_cert("dask").private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
        tls = {f"TLS__{role}__CERT": name for role in ("SCHEDULER", "WORKER", "CLIENT")}
        files = tls | {"TLS__CA_FILE": f"{name}-ca.pem"}
        comm = {key: str(tmp_path / file) for key, file in files.items()}
        comm |= {"REQUIRE_ENCRYPTION": "True", "DEFAULT_SCHEME": "tls"}
        return {f"DASK_DISTRIBUTED__COMM__{key}": value for key, value in comm.items()}

    def run_with(environment, *flags):
        keys = (key.removeprefix("DASK_").lower().replace("__", ".") for key in environment)
        with dask.config.set(dict(zip(keys, environment.values(), strict=True))):
            return cli(*job.command("run", *flags))

    ours = settings("ours")
    with ComposeCluster(ours) as cluster:
        flags = ["--scheduler", f"tls://{cluster.start(workers=1).address}"]
        run_with(settings("strangers"), *flags).assert_refused("TLS with")
        assert comparable(run_with(ours, *flags).json) == uninterrupted
        with held(job, "lost", *flags, environment=ours) as process:
            kill(cluster.scheduler)
            assert_failed(ended(process), "scheduler was lost")
    left = cli("show", "lost", "--json").json
    assert left["samples"] > 0 and "scheduler was lost" in left["error"]


def test_a_lost_scheduler_is_named_before_the_client_has_noticed(monkeypatch):
    async def not_yet(client):
        client.status, client.scheduler_comm = "running", None

    monkeypatch.setattr(distributed.Client, "_reconnect", not_yet)
    with ComposeCluster() as cluster:
        address = cluster.start(workers=0).address
        with distributed.Client(address, timeout=2, set_as_default=False) as client:
            kill(cluster.scheduler)
            eventually(lambda: client.scheduler_comm is None)
            with pytest.raises(tensortap.RunFailed, match="scheduler was lost"):
                Cluster(client).on_workers(os.getpid)


def test_a_lost_scheduler_is_named_however_the_reconnection_fails(job, tmp_path):
    """Over TLS a dying scheduler can cause a ValueError, but only now and then."""
    (fault := tmp_path / "fault.py").write_text(_FAILING_RECONNECTION)
    with ComposeCluster() as cluster:
        flags = ["--scheduler", cluster.start(workers=1).address, "--plugin", fault]
        with held(job, tmp_path / "lost", *flags) as process:
            kill(cluster.scheduler)
            assert_failed(ended(process), "scheduler was lost")


def test_a_local_dashboard_stays_open_on_loopback(job, uninterrupted, tmp_path):
    command = [*PROGRAM, *job.command(tmp_path / "run", "--workers", 1, "--keep-open")]
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        page = next(m[1] for line in process.stderr if (m := re.search(r"page at (\S+)", line)))
        assert comparable(json.loads(process.stdout.readline())) == uninterrupted
        assert any("Ctrl-C" in line for line in process.stderr)
        assert "40 of 40 samples done" in fetched(page)
        family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        sockets = [socket for member in family for socket in member.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.wait(60) == 0
        assert "Traceback" not in process.stderr.read()
