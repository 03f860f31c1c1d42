import itertools
import json
import subprocess
import time

import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from tensortap import Profiler, UserError, open_run
from tensortap.pipeline.numerics.policy import Numerics
from tests.support.commands import PROGRAM
from tests.support.models import build, every_tensor, ints, node, normal, plan_of, saved
from tests.support.strategies import networks


@pytest.fixture
def small(tmp_path):
    nodes = [
        node("Neg", "x", "a"),
        node("Abs", "a", "b"),
        node("Exp", "b", "c"),
        node("Neg", "c", "y"),
    ]
    return saved(build(nodes, {"x": [5, 3]}), tmp_path)


@settings(max_examples=25)
@given(networks(), st.integers(1, 9), st.sampled_from(["fp32", "fp16", "bf16"]))
def test_dumping_changes_no_bit(tmp_path_factory, network, blocks, precision):
    (model, feeds), folder = network, tmp_path_factory.mktemp("dump")
    profiler = Profiler(saved(model, folder), blocks=blocks, precision=precision)
    plain, dumped = profiler.run(feeds), profiler.run(feeds, output=folder / "run", dump=True)
    for before, after in zip(*(run.to_dict()["tensors"] for run in (plain, dumped)), strict=True):
        assert before | {"time_us": 0, "path": None} == after | {"time_us": 0, "path": None}
    stored = open_run(folder / "run")
    assert stored.to_dict() == dumped.to_dict()
    held = every_tensor(plan_of(model, feeds, blocks), feeds, Numerics.named(precision))
    for name, values in held.items():
        assert stored.tensor(name).astype(values.dtype).tobytes() == values.tobytes()
    for output in model.graph.output:
        assert plain.tensor(output.name).tobytes() == held[output.name].tobytes()


def test_any_name_is_safe_and_plain_zarr_opens_the_store(tmp_path):
    names = [
        "a/b",
        "a_b",
        "A_B",
        "..",
        "../../up",
        "n" * 300,
        "zarr.json",
        "__x",
        "a\\b",
        "\0",
        "é 层",
    ]
    nodes = [node("Add", [a, "one"], [b]) for a, b in zip(["x", *names], names, strict=False)]
    model = saved(build(nodes, {"x": [3]}, {"one": np.float32(1)}), tmp_path)
    store = tmp_path / "deep" / "run.zarr"
    Profiler(model, blocks=2).run(output=store, dump=True)
    group, run = zarr.open_group(store, mode="r"), open_run(store)
    rows = group.attrs["tensortap"]["summary"]["tensors"]
    for value, (name, row) in enumerate(zip(names, rows, strict=True), start=2):
        assert run.tensor(name).tolist() == run.tensor(row["alias"]).tolist() == [value] * 3
        assert group[row["path"]][:].tolist() == [value] * 3
        assert group[row["path"]].attrs["name"] == name
    assert {path.name for path in tmp_path.iterdir()} == {"deep", "model.onnx"}
    assert [path.name for path in store.parent.iterdir()] == ["run.zarr"]


def test_scalars_empty_tensors_and_non_finite_statistics_are_stored(tmp_path):
    nodes = [
        node("Log", "x", "logs"),
        node("ReduceSum", "logs", "scalar", keepdims=0),
        node("Slice", "x zero zero", "empty"),
        node("NonZero", "x", "found"),
        node("Less", "x logs", "flags"),
    ]
    feeds = {"x": np.array([0, 1, -1], np.float32)}
    model = saved(build(nodes, feeds, {"zero": ints(0)}), tmp_path)
    Profiler(model).run(feeds, output=tmp_path / "run", dump=True)
    run = open_run(tmp_path / "run")
    assert [run.tensor(name).shape for name in ("scalar", "empty")] == [(), (0,)]
    assert run.tensor("found").tolist() == [[1, 2]]
    assert run.tensor("flags").dtype == bool
    logs = run.to_dict()["tensors"][0]
    assert [logs[key] for key in ("mean", "min", "max", "nan", "inf")] == ["nan", 0, 0, 1, 1]
    json.loads((tmp_path / "run/zarr.json").read_text(), parse_constant=pytest.fail)


def test_xarray_opens_a_dump(tmp_path):
    nodes = [
        node("Transpose", "x", "turned"),
        node("MatMul", "x turned", "square"),
        node("Less", "x x", "flags"),
        node("Slice", "x zero zero", "empty"),
        node("ReduceSum", "square", "scalar", keepdims=0),
    ]
    feeds = {"x": normal(5, 3)}
    model = saved(build(nodes, feeds, {"zero": ints(0)}, ["scalar", "flags", "empty"]), tmp_path)
    run = Profiler(model, blocks=2).run(feeds, output=tmp_path / "run", dump=True)
    dataset = xarray.open_zarr(tmp_path / "run", group="tensors", consolidated=False)
    assert len(dataset) == len(nodes)
    for array in dataset.values():
        np.testing.assert_array_equal(array.values, run.tensor(array.attrs["name"]), strict=True)


def test_a_killed_run_never_reads_as_complete(tmp_path, small, cli):
    store = tmp_path / "run.zarr"
    names = ["x", *(f"t{at}" for at in range(3000))]
    nodes = [node("Neg", [a], [b]) for a, b in itertools.pairwise(names)]
    model = saved(build(nodes, {"x": [4]}), tmp_path, "long.onnx")
    process = subprocess.Popen([*PROGRAM, "profile", model, "--dump", "-o", store, "--overwrite"])
    while process.poll() is None and not any(store.glob(".tensortap/*/tensors/00002/c*")):
        time.sleep(0.005)
    process.kill()
    assert process.wait() != 0
    cli("show", store).assert_refused("incomplete")
    assert cli("profile", small, "-o", store, "--overwrite").code == 0
    assert [path.name for path in store.iterdir()] == ["zarr.json"]


def test_a_lost_chunk_is_not_read_as_zeros(tmp_path, small):
    Profiler(small, blocks=2).run(output=tmp_path / "run", dump=True)
    (tmp_path / "run/tensors/00000/c.1.0").unlink()
    with pytest.raises(UserError, match="damaged"):
        open_run(tmp_path / "run").tensor("a")


def test_a_store_is_replaced_only_when_asked_and_nothing_else_ever(cli, small, tmp_path):
    assert cli("profile", small, "-o", "run").code == 0
    cli("profile", small, "-o", "run").assert_refused("--overwrite")
    (tmp_path / "run/notes.txt").write_text("mine")
    assert cli("profile", small, "-o", "run", "--overwrite", "--precision", "fp16").code == 0
    assert open_run("run").to_dict()["precision"] == "fp16"
    assert (tmp_path / "run/notes.txt").read_text() == "mine"
    zarr.create_group("theirs.zarr")
    for place in (small, tmp_path, "theirs.zarr"):
        cli("profile", small, "-o", place, "--overwrite").assert_refused("not a tensortap store")
    cli("profile", small, "-o", small / "run").assert_refused("not a writable folder")


def test_a_newer_format_is_refused(cli, small):
    cli("profile", small, "-o", "run")
    zarr.open_group("run").update_attributes({"tensortap": {"format_version": 99}})
    cli("show", "run").assert_refused("format 99", "Upgrade")


@pytest.mark.parametrize(
    ("variable", "value", "dumps"),
    [("PADDLELITE_PRECISION_WRITE_TO_FILE", value, True) for value in ("1", "2", "1x")]
    + [("PADDLELITE_PRECISION_WRITE_TO_FILE", value, False) for value in ("0", "-1", "true", "")]
    + [("TENSORTAP_DUMP", "1", True), ("TENSORTAP_DUMP", "0", False)],
)
def test_the_environment_turns_dumps_on(cli, small, tmp_path, monkeypatch, variable, value, dumps):
    monkeypatch.setenv(variable, value)
    results = [cli("profile", small) for _ in range(2)]
    stores = sorted(tmp_path.glob("tensortap_*.zarr"))
    assert len(stores) == 2 * dumps
    for store in stores:
        assert any(str(store) in result.err for result in results)
        assert (open_run(store).tensor("a") == -1).all()


def test_dump_only(cli, small):
    rows = cli("profile", small, "--dump-only", "[ab]", "-o", "run", "--json").json["tensors"]
    assert [row["name"] for row in rows if row["path"]] == ["a", "b"]
    cli("show", "run", "c", "--save", "c.npy").assert_refused("was not dumped")
    cli("profile", small, "--dump-only", "z*").assert_refused("matches no tensor")


def test_show(cli, small):
    for form in (["--json"], ["--format", "lite"], ["--format", "csv"], []):
        printed = cli("profile", small, "--dump", "-o", "run", "--overwrite", *form).out
        assert cli("show", "run", *form).out == printed
    assert cli("show", "run", "a_reuse1", "--json").json["name"] == "c"
    assert "2.71828" in cli("show", "run", "c").out
    assert cli("show", "run", "b", "--save", "b.npy").code == 0
    np.testing.assert_array_equal(np.load("b.npy"), np.ones((5, 3), np.float32), strict=True)
    cli("show", "run", "a_reuse7").assert_refused("no tensor", "a_reuse1")
    cli("show", "nowhere").assert_refused("does not exist")


def test_a_model_that_changes_under_a_profiler_is_noticed(tmp_path):
    def save(rows):
        model = build([node("Add", "x w", "y")], {"x": [50]}, {"w": normal(rows, 50)})
        return saved(model, tmp_path)

    profiler = Profiler(save(40))
    save(41)
    with pytest.raises(UserError, match="changed after"):
        profiler.run()
