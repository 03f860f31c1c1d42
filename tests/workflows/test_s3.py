"""Stores and datasets on a real S3 server."""

import socket

import numpy as np
import pytest
import s3fs
import zarr

import tensortap
from tests.support.batches import conv_model, figures, save_samples
from tests.support.models import normal, saved
from tests.support.services import ComposeCluster, s3_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as settings:
        yield settings


@pytest.fixture
def use(server, monkeypatch):
    def use(**changes):
        for name, value in (server | changes).items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()

    use()
    s3fs.S3FileSystem().makedirs("runs", exist_ok=True)
    yield use
    s3fs.S3FileSystem.clear_instance_cache()


def numbers(summary):
    return [row | {"peak_sample": None} for row in summary["tensors"]]


def test_a_cluster_reads_a_dataset_from_s3_and_stores_the_run_there(use, server, cli, tmp_path):
    model = saved(conv_model(), tmp_path)
    s3fs.S3FileSystem().put(str(save_samples(tmp_path / "data", 12)), "runs/data", recursive=True)
    local = cli("batch", model, "data", "-o", "local", "--precision", "fp16", "--json").json
    command = [
        "batch",
        model,
        "s3://runs/data/",
        "-o",
        "s3://runs/batch.zarr",
        "--precision",
        "fp16",
    ]
    with ComposeCluster(server) as cluster:
        remote = cli(*command, "--json", "--scheduler", cluster.start(workers=1).address).json
        dump = ["--shape", "x=1,3,8,8", "--dump", "--blocks", 2, "-o", "s3://runs/dump.zarr"]
        assert cli("profile", model, *dump, "--scheduler", cluster.address).code == 0
    assert remote["tensors"] == local["tensors"]
    assert remote["worst"][0]["command"].endswith("--sample s3://runs/data/005.npz")
    assert figures(cli("show", "s3://runs/batch.zarr", "--json").json) == figures(remote)
    assert zarr.open_group("s3://runs/batch.zarr", mode="r").attrs["tensortap"]["kind"] == "batch"
    assert cli(*command, "--json").json["computed"] == 0
    assert cli(*command, "--json", "--overwrite").json["computed"] == 12
    expected = tensortap.Profiler(model, blocks=2).run(shapes={"x": (1, 3, 8, 8)}).tensor("y")
    np.testing.assert_array_equal(tensortap.open_run("s3://runs/dump.zarr").tensor("y"), expected)


def test_globs_and_zarr_groups_by_url(use, cli, tmp_path):
    model, x = saved(conv_model(), tmp_path), normal(3, 3, 8, 8)
    zarr.create_group("s3://runs/group.zarr")["x"] = x
    for number, row in enumerate(x):
        with s3fs.S3FileSystem().open(f"runs/rows/{number}.npy", "wb") as file:
            np.save(file, row)
    group = cli("batch", model, "s3://runs/group.zarr", "-o", "group", "--json").json
    files = cli("batch", model, "S3://runs/rows/*.npy", "-o", "files", "--json").json
    assert group["samples"] == 3 and numbers(group) == numbers(files)
    result = cli("batch", model, "s3://runs/group.zarr", "-o", "s3://runs/rows", "--overwrite")
    result.assert_refused("not a tensortap store")


def test_a_store_that_cannot_be_used_is_named(use, cli, tmp_path):
    job = ["batch", saved(conv_model(), tmp_path), save_samples(tmp_path / "data", 2), "-o"]
    cli(*job, "s3://absent/run").assert_refused("no bucket 'absent'")
    cli("show", "s3://runs/absent").assert_refused("does not exist")
    use(AWS_SECRET_ACCESS_KEY="mistyped")
    cli(*job, "s3://runs/run").assert_refused("denied", "AWS_SECRET_ACCESS_KEY")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        use(AWS_ENDPOINT_URL=f"http://127.0.0.1:{reserved.getsockname()[1]}")
        result = cli(*job, "s3://runs/run")
    assert result.code == 3 and "cannot be reached" in result.err
