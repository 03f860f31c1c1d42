"""Stores and datasets on a real S3 server."""

import socket

import numpy as np
import pytest
import s3fs
import zarr

import tensortap
from tests.support.batches import comparable, conv_model, save_samples
from tests.support.models import normal, saved
from tests.support.replacing import Runs, assert_one_writer_wins, before_each_change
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
    assert comparable(cli("show", "s3://runs/batch.zarr", "--json").json) == comparable(remote)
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


def keys(folder):
    return [
        key.removeprefix(f"{folder}/")
        for key in s3fs.S3FileSystem(use_listings_cache=False).find(folder)
    ]


@pytest.mark.parametrize("kind", ["profile", "jobs"])
def test_a_store_is_one_whole_run_before_each_request(use, cli, tmp_path, kind):
    runs, store, seen = Runs(cli, tmp_path, kind), f"s3://runs/whole-{kind}", []
    assert runs.write(store, 2).code == 0
    with before_each_change(lambda: seen.append(runs.read(store))):
        assert runs.write(store, 3).code == 0
    assert seen == sorted(seen) and set(seen) == {2, 3}
    runs.write("local", 3)
    assert keys(f"runs/whole-{kind}") == runs.files("local")


def test_of_two_writers_one_wins(use, cli, tmp_path):
    runs = Runs(cli, tmp_path, "profile")
    runs.write("local", 2)
    assert_one_writer_wins(runs, "s3://runs/contested", lambda: keys("runs/contested"), stride=3)


@pytest.mark.parametrize("name", ["v[12]", "v?", "v*", "v1::v2"])
def test_a_url_is_no_pattern(use, cli, tmp_path, name):
    runs = Runs(cli, tmp_path, "profile")
    for store, factor in [("v1", 2), (name, 3), (name, 4)]:
        assert runs.write(f"s3://runs/names/{store}.zarr", factor).code == 0
    assert [runs.read(f"s3://runs/names/{store}.zarr") for store in ("v1", name)] == [2, 4]
    for folder in ("v1", name):
        with s3fs.S3FileSystem().open(f"runs/sets/{folder}/{len(folder)}[0].npy", "wb") as file:
            np.save(file, np.ones(2, "f4"))
    for dataset in (f"s3://runs/sets/{name}", f"s3://runs/sets/{name}/{len(name)}[0].npy"):
        found = cli("batch", "2.onnx", dataset, "-o", "run", "--overwrite", "--json").json
        assert [entry["sample"] for entry in found["worst"]] == [f"{len(name)}[0].npy"]


@pytest.mark.parametrize("kind", ["profile", "batch"])
def test_keys_that_are_limited_to_a_prefix(use, cli, tmp_path, kind):
    runs = Runs(cli, tmp_path, kind)
    use(AWS_ACCESS_KEY_ID="team")
    for factor in (2, 3):
        result = runs.write(f"s3://runs/team/{kind}", factor)
        assert result.code == 0, result.err
        assert runs.read(f"s3://runs/team/{kind}") == factor
    runs.write("s3://runs/others/run", 2).assert_refused("denied")
