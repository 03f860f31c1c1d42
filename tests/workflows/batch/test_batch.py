"""`batch` on threads: its statistics, its worst samples, and resuming."""

import json
import shlex
import shutil
import threading

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import tensortap
from tensortap.pipeline.engine.executors import Call, Threads
from tests.support.batches import OVERFLOWING, SAMPLES, comparable, conv_model, sample, save_samples
from tests.support.models import build, node, normal, saved
from tests.support.oracles import lite_statistics, runtime_tensors, snr_db
from tests.support.outside import data_file


@pytest.fixture
def job(tmp_path):
    return [saved(conv_model(), tmp_path), save_samples(tmp_path / "data")]


def rows(summary):
    return {row["name"]: row for row in summary["tensors"]}


def joined(samples, name):
    return np.concatenate([tensors[name].ravel() for tensors in samples])


def test_merged_statistics_are_those_of_all_samples_end_to_end(job, tmp_path):
    summary = tensortap.batch(*job, output=tmp_path / "run").to_dict()
    expected = [runtime_tensors(job[0], {"x": sample(n)}) for n in range(SAMPLES)]
    assert (summary["samples"], summary["computed"], summary["failed"]) == (SAMPLES, SAMPLES, [])
    assert list(rows(summary)) == ["features", "energy", "y"]
    for name, row in rows(summary).items():
        values = joined(expected, name)
        wanted = [*lite_statistics(values)[:2], values.max()]
        assert [row["mean"], row["std"], row["max"]] == pytest.approx(wanted, rel=1e-4)
        assert row["min"] == pytest.approx(values.min(), rel=1e-4, abs=1e-6)
        assert row["peak_sample"] == "033.npz"
        assert row["snr_db"] is None
    growth = lite_statistics(joined(expected, "y"))[2]
    assert rows(summary)["y"]["ave_grow_rate"] == pytest.approx(growth, rel=1e-4)
    assert rows(summary)["features"]["shape"] == [1, 48, None, 6]


@pytest.mark.parametrize("overflow", ["inf", "saturate"])
def test_overflow_is_counted_by_sample_and_the_worst_come_first(job, cli, overflow):
    result = cli(
        "batch", *job, "-o", "run", "--precision", "fp16", "--overflow", overflow, "--json"
    )
    summary, energy = result.json, rows(result.json)["energy"]
    peak = runtime_tensors(job[0], {"x": sample(33)})["energy"].max()
    assert result.code == 0
    assert energy["over_limit_samples"] == len(OVERFLOWING)
    assert summary["non_finite_samples"] == energy["non_finite_samples"] == 2 * (overflow == "inf")
    assert energy["headroom"] == summary["headroom"] == pytest.approx(65504 / peak, rel=1e-5)
    assert [entry["sample"] for entry in summary["worst"][:2]] == ["033.npz", "005.npz"]
    alone = cli(*shlex.split(summary["worst"][0]["command"])[1:], "--json").json
    assert (alone["precision"], alone["overflow"]) == ("fp16", overflow)
    assert rows(alone)["features"]["max"] == rows(summary)["features"]["max"]


def test_each_layers_error_is_against_float32(tmp_path):
    model = saved(build([node("Mul", "x x", "y")], {"x": [1, "n"]}), tmp_path)
    samples = [normal(1, 50 + n) for n in range(5)]
    for number, x in enumerate(samples):
        np.save(tmp_path / f"{number}.npy", x)
    run = tensortap.batch(model, tmp_path / "*.npy", output=tmp_path / "run", precision="fp16")
    x, row = np.concatenate(samples, 1), run.to_dict()["tensors"][0]
    low = np.square(x.astype(np.float16).astype(np.float32)).astype(np.float16)
    assert row["snr_db"] == run.to_dict()["output_snr_db"] == pytest.approx(snr_db(x * x, low))
    assert row["max_abs_error"] == pytest.approx(np.abs(x * x - low).max())


def test_a_bad_sample_is_recorded_and_the_rest_go_on(job, cli):
    (job[1] / "000.npz").write_bytes(b"PK\x03\x04")
    np.save(job[1] / "wrong shape.npy", normal(1, 4, 8, 8))
    (job[1] / "gone.npy").symlink_to("nowhere")
    result = cli("batch", *job, "-o", "run", "--json")
    errors = {entry["sample"]: entry["error"] for entry in result.json["failed"]}
    assert (result.code, result.json["samples"]) == (1, SAMPLES - 1)
    assert list(errors) == ["000.npz", "gone.npy", "wrong shape.npy"]
    assert "damaged" in errors["000.npz"] and "{1,4,8,8}" in errors["wrong shape.npy"]
    assert "wrong shape.npy: The input" in cli("show", "run").out


def test_only_what_is_missing_damaged_or_changed_is_computed_again(job, cli, tmp_path):
    command = ["batch", *job, "--precision", "fp16", "--json", "-o"]
    first = cli(*command, "run", "--threads", 1).json
    assert cli(*command, "run").json == first | {"computed": 0}
    shards = sorted((tmp_path / "run" / "shards").glob("0*"))
    shutil.rmtree(shards[1])
    (shards[4] / "zarr.json").write_text('{"attributes": {"samples": 3, "ten')
    assert cli(*command, "run", "--threads", 3).json == first | {"computed": 6}

    np.savez(job[1] / "005.npz", x=sample(4))
    np.savez(job[1] / "100.npz", x=sample(0))
    resumed = cli(*command, "run").json
    assert (resumed["computed"], resumed["non_finite_samples"]) == (5, 1)
    assert comparable(resumed) == comparable(cli(*command, "fresh").json)
    assert len(list((tmp_path / "run" / "shards").glob("0*"))) == len(shards)


def test_a_store_of_another_model_or_other_options_is_refused(job, cli, tmp_path):
    cli("batch", *job, "-o", "run")
    other = saved(conv_model(seed=1), tmp_path, "other.onnx")
    (tmp_path / "ours.py").write_text("")
    for arguments, word in [
        ([*job, "--plugin", "ours.py"], "plugins"),
        ([other, job[1]], "another model"),
        ([job[0], job[1] / "00*"], "dataset"),
        ([*job, "--precision", "bf16"], "precision fp32, not bf16"),
        ([*job, "--target", "ascend310"], "target host, not ascend310"),
        ([*job, "--keep-fp32", "pool"], "keep_fp32"),
    ]:
        cli("batch", *arguments, "-o", "run").assert_refused(word, "--overwrite")
    moved = shutil.copy(job[0], "moved.onnx")
    assert cli("batch", moved, job[1], "-o", "run", "--json").json["computed"] == 0
    replaced = cli("batch", other, job[1], "-o", "run", "--overwrite", "--json").json
    assert (replaced["computed"], replaced["model"]) == (SAMPLES, str(other))

    cli("profile", job[0], "--shape", "x=1,3,8,8", "-o", "profile")
    cli("batch", *job, "-o", "profile").assert_refused("already holds a run")
    cli("batch", *job, "-o", job[1], "--overwrite").assert_refused("not a tensortap store")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], ["-o RUN.zarr"]),
        (["-o", "run", "--detach"], ["--scheduler"]),
        (["-o", "run", "--mean", "0.5"], ["--mean", "images"]),
        (["-o", "run", "--shape", "x=1,3,9,9"], ["None of the 40 samples", "000.npz"]),
        (["-o", "run", "--dashboard-address", "here"], ["HOST:PORT"]),
        (["-o", "run", "--scheduler", "tls://127.0.0.1:1"], ["certificates"]),
        (["-o", "ftp://127.0.0.1/run"], ["s3://BUCKET"]),
    ],
)
def test_refusals_leave_no_store(job, cli, tmp_path, flags, words):
    cli("batch", *job, *flags).assert_refused(*words)
    assert not (tmp_path / "run").exists()


def test_show_and_plain_zarr_read_the_store(job, cli):
    printed = cli("batch", *job, "-o", "run", "--precision", "fp16")
    assert "40 of 40 samples" in printed.err
    assert "NaN or infinity in 2 of them, first in energy" in printed.out
    assert max(len(line) for line in printed.out.splitlines() if "--sample" not in line) <= 120
    assert cli("show", "run").out == printed.out
    summary = tensortap.open_batch("run").to_dict()
    assert cli("show", "run", "energy", "--json").json == rows(summary)["energy"]
    cli("show", "run", "enrgy").assert_refused("'energy'")
    group = zarr.open_group("run", mode="r")
    assert group.attrs["tensortap"]["summary"] == summary
    assert sum(shard.attrs["samples"] for _, shard in group["shards"].groups()) == SAMPLES


def test_conversions_are_summarised_as_in_a_profile(job, cli):
    summary = cli("batch", *job, "-o", "run", "--target", "ascend310", "--json").json["transdata"]
    alone = cli(
        "profile", job[0], "--sample", job[1] / "000.npz", "--target", "ascend310", "--json"
    )
    ours, theirs = (
        sorted((entry["name"], entry["shape"], entry["category"]) for entry in part["conversions"])
        for part in (summary, alone.json["transdata"])
    )
    assert ours == theirs != []
    assert 0 < summary["transdata_us"] < summary["total_us"]
    assert "Total time of TransData task is" in cli("show", "run").out


def test_sequences_keep_their_offsets(cli):
    folder = data_file("paddle/gcn")
    summary = cli("batch", folder, folder / "*.npz", "-o", "run", "--json").json
    recorded = [np.load(folder / name) for name in ("basic.npz", "empty_seq.npz")]
    checked = [row for row in summary["tensors"] if row["name"] in recorded[0] and row["samples"]]
    assert summary["samples"] == 2 and checked
    for row in checked:
        assert row["std"] == pytest.approx(joined(recorded, row["name"]).std(), rel=1e-4)
    assert cli("batch", folder, folder / "*.npz", "-o", "run", "--json").json["computed"] == 0


def test_a_tensor_of_a_branch_counts_the_samples_that_took_it(tmp_path):
    def branch(op, name):
        graph = build([node(op, "x", name)], {}).graph
        graph.output[0].type.tensor_type.elem_type = 1
        return graph

    branches = {"then_branch": branch("Neg", "negated"), "else_branch": branch("Abs", "kept")}
    model = build([node("If", "flag", "y", **branches)], {"x": [2], "flag": np.array(True)})
    for number in range(5):
        np.savez(tmp_path / f"{number}.npz", x=np.float32([number, 1]), flag=np.array(number > 2))
    arguments = saved(model, tmp_path), tmp_path / "*.npz"
    summary = tensortap.batch(*arguments, output=tmp_path / "run").to_dict()
    counts = {row["op"]: (row["samples"], row["mean"]) for row in summary["tensors"]}
    assert counts == {"Neg": (2, -2.25), "Abs": (3, 1.0), "If": (5, pytest.approx(-0.3))}
    assert tensortap.batch(*arguments, output=tmp_path / "run").to_dict()["computed"] == 0


def test_a_damaged_store_gives_a_result_or_a_refusal(job, cli, tmp_path):
    cli("batch", *job, "-o", "run")
    path = tmp_path / "run" / "zarr.json"
    intact = json.loads(path.read_text())
    for key in intact["attributes"]["tensortap"]:
        for damage in (None, "text", {}):
            mark = intact["attributes"]["tensortap"] | {key: damage}
            path.write_text(json.dumps(intact | {"attributes": {"tensortap": mark}}))
            assert cli("show", "run").code in (0, 2)
            assert cli("batch", *job, "-o", "run").code in (0, 2)


@given(st.integers(1, 3), st.integers(0, 60))
def test_results_stream_in_order_with_few_calls_in_flight(threads, count):
    drawn, results = [], []

    def calls():
        for number in range(count):
            drawn.append(number)
            yield Call("job", lambda number=number: (number, threading.get_ident()))

    for result in Threads(threads).stream(calls()):
        assert len(drawn) - len(results) <= 4 * threads
        results.append(result)
    assert [number for number, _ in results] == list(range(count))
    assert len({thread for _, thread in results}) <= threads
