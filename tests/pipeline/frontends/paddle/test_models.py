"""Whole models against what Paddle computed, and against their ONNX twins."""

import json

import numpy as np
import pytest

from tensortap import Profiler, open_run
from tests.support.models import every_tensor
from tests.support.oracles import assert_same, session, snr_db
from tests.support.outside import paddle_model, real_inputs, real_model
from tests.support.paddle import plan_of

BLOCKS = pytest.mark.parametrize("blocks", [1, 5])


@BLOCKS
@pytest.mark.parametrize("case", ["basic", "empty_seq"])
def test_gcn_matches_paddle_on_every_tensor_and_its_offsets(cli, case, blocks):
    folder = paddle_model("gcn")
    arguments = ("-i", folder / f"{case}.npz", "--blocks", blocks, "-o", "run.zarr", "--dump")
    rows = cli("profile", folder, *arguments, "--json").json["tensors"]
    manifest = json.loads((folder / "manifest.json").read_text())
    assert [row["name"] for row in rows if row["unused"]] == manifest["cases"][case]["unused"]
    run, expected = open_run("run.zarr"), dict(np.load(folder / f"{case}.npz"))
    names = {row["name"] for row in rows if not row["unused"]}
    offsets = {name for name in expected if name.endswith("@lod0")}
    assert names | offsets == expected.keys() - manifest["inputs"]
    for name in names | offsets:
        assert_same(run.tensor(name), expected[name], name)
    for name in names:
        if f"{name}@lod0" not in offsets:
            cli("show", "run.zarr", f"{name}@lod0", "--save", "x.npy").assert_refused("no LoD")


@pytest.mark.parametrize("target", ["arm", "opencl"])
def test_gcn_keeps_its_offsets_through_a_target(cli, target):
    data = paddle_model("gcn") / "basic.npz"
    options = ("--target", target, "--precision", "fp32", "-o", "run.zarr", "--dump")
    assert cli("profile", data.parent, "-i", data, *options).code == 0
    for name in ("sequence_softmax_0.tmp_0", "sequence_softmax_0.tmp_0@lod0", "concat_0.tmp_0"):
        assert_same(open_run("run.zarr").tensor(name), np.load(data)[name], name)


@BLOCKS
@pytest.mark.parametrize("case", ["ones", "noise"])
def test_seg_matches_paddle_on_every_statistic(case, blocks):
    folder, random = paddle_model("seg"), np.random.RandomState(7)
    shapes = {"image": (1, 4, 192, 192), "reference_enc": (1, 480, 6, 6)}
    noise = {name: random.rand(*shape).astype(np.float32) for name, shape in shapes.items()}
    run = Profiler(folder, blocks=blocks).run(noise if case == "noise" else {})
    recorded = json.loads((folder / f"stats_{case}.json").read_text())["tensors"]
    growth_errors = []
    for row, expected in zip(run.to_dict()["tensors"], recorded, strict=True):
        assert (row["op"], row["name"]) == (expected["op"], expected["name"])
        assert row["unused"] == expected.get("unused", False)
        if not row["unused"]:
            assert row["shape"] == expected["shape"]
            scale = max(-expected["min"], expected["max"])
            for statistic in ("mean", "std", "min", "max"):
                assert row[statistic] == pytest.approx(expected[statistic], abs=2e-5 * scale), row
            growth_errors.append(abs(row["ave_grow_rate"] / expected["ave_grow_rate_lite"] - 1))
    # Ill-conditioned: two correct float32 runs differ by 3% or more in one row out of ten.
    assert np.median(growth_errors) < 0.03
    for name, values in np.load(folder / f"outputs_{case}.npz").items():
        assert snr_db(values, run.tensor(name)) > 100


@BLOCKS
def test_pir_cnn_matches_paddle_on_every_tensor(blocks):
    golden = dict(np.load(paddle_model("pir_cnn") / "golden.npz"))
    tensors = every_tensor(*plan_of(paddle_model("pir_cnn"), golden, blocks))
    assert tensors.keys() == golden.keys() - {"x"}
    for name, values in tensors.items():
        assert_same(values, golden[name], name)


@pytest.mark.parametrize("name", ["det4", "rec4", "cls"])
def test_pp_ocr_matches_its_onnx_twin(name):
    inputs = real_inputs(name)
    (expected,) = session(real_model(name), every_output=False).run(None, inputs)
    run = Profiler(paddle_model(name)).run(inputs)
    rows = run.to_dict()["tensors"]
    assert all(row["native"] for row in rows)
    assert snr_db(expected, run.tensor(rows[-1]["name"])) > 70
