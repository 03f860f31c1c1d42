import numpy as np
import pytest

from tensortap import Profiler, open_run
from tests.support.commands import peak_bytes
from tests.support.oracles import lite_statistics, runtime_tensors, snr_db
from tests.support.outside import real_inputs, real_model

MAGIKA_NORM = "jax2tf_get_logits_/pjit_get_logits_/MagikaV2/LayerNorm_1"


@pytest.mark.parametrize("name", ["det4", "rec4", "cls", "magika", "layout", "minilm"])
def test_every_tensor_agrees_with_onnx_runtime(name, tmp_path):
    feeds, model = real_inputs(name), real_model(name)
    Profiler(model, threads=2).run(feeds, output=tmp_path / "run", dump=True)
    run, expected = open_run(tmp_path / "run"), runtime_tensors(model, feeds)
    rows = run.to_dict()["tensors"]
    assert {row["name"] for row in rows} == set(expected)
    for row in rows:
        ours, theirs = run.tensor(row["name"]), expected[row["name"]]
        assert row["native"]
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), row["name"]
        if ours.dtype.kind == "f":
            assert np.abs(ours - theirs).max() <= 1e-6 or snr_db(theirs, ours) >= 70, row["name"]
        else:
            np.testing.assert_array_equal(ours, theirs, row["name"])
        figures = [float(row[key]) for key in ("mean", "std", "ave_grow_rate")]
        assert figures == pytest.approx(lite_statistics(ours), rel=1e-8, abs=1e-12), row["name"]


def outcome(name, output, **options):
    run = Profiler(real_model(name), **options).run(real_inputs(name))
    return run.tensor(output), [row for row in run.to_dict()["tensors"] if row["nan"] or row["inf"]]


def test_magika_overflows_a_sum_and_gives_a_finite_wrong_answer():
    right, _ = outcome("magika", "target_label")
    wrong, flagged = outcome("magika", "target_label", precision="fp16")
    assert right.max() == pytest.approx(1, abs=0.005)
    assert wrong.argmax() != right.argmax()
    assert wrong.max() == pytest.approx(0.23, abs=0.005)
    assert flagged[0]["layer"] == f"{MAGIKA_NORM}/Sum_1"
    keep = [f"{MAGIKA_NORM}/Sum_1", f"{MAGIKA_NORM}/truediv_1"]
    for kept, mended in ((keep[:1], False), (keep, True)):
        found, _ = outcome("magika", "target_label", precision="fp16", keep_fp32=kept)
        assert (found.argmax() == right.argmax()) == mended
    assert snr_db(right, outcome("magika", "target_label", precision="bf16")[0]) > 80


def test_the_detector_loses_a_variance_and_finds_no_text():
    output, cause = "sigmoid_0.tmp_0", "p2o.BatchNormalization.1"
    right, _ = outcome("det4", output)
    wrong, flagged = outcome("det4", output, precision="fp16")
    mended, _ = outcome("det4", output, precision="fp16", keep_fp32=cause)
    assert [(x > 0.3).sum() for x in (right, wrong)] == [12_826, 0]
    assert not flagged, "no activation shows it"
    assert snr_db(right, mended) > 40


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_the_mask_constant_of_minilm_turns_everything_to_nan(precision):
    wrong, flagged = outcome("minilm", "last_hidden_state", precision=precision)
    assert np.isnan(wrong).all()
    assert (flagged[0]["layer"], len(flagged)) == ("/Mul", 287)


@pytest.mark.parametrize("mend", [{"keep_fp32": "/Mul"}, {"overflow": "saturate"}])
def test_minilm_is_mended(mend):
    right, _ = outcome("minilm", "last_hidden_state")
    assert snr_db(right, outcome("minilm", "last_hidden_state", precision="fp16", **mend)[0]) > 45


def test_the_detector_is_dumped_in_less_memory_than_its_tensors_take(tmp_path):
    command = ["profile", real_model("det4"), "--shape", "x=1,3,640,640", "--threads", 2]
    planned = peak_bytes(*command, "--dump", "-o", tmp_path / "run")
    assert open_run(tmp_path / "run").to_dict()["memory"]["unshared_bytes"] > 690e6
    assert planned < 700e6
    assert peak_bytes(*command, "--no-mem-reuse") > planned + 300e6


@pytest.mark.parametrize("name", ["det4", "layout", "minilm"])
def test_a_run_in_chains_and_a_second_one_have_the_figures_of_a_dumped_one(name, tmp_path):
    profiler, feeds = Profiler(real_model(name), threads=2), real_inputs(name)
    dumped = profiler.run(feeds, output=tmp_path / "run", dump=True)
    runs = dumped, profiler.run(feeds), profiler.run(feeds)
    rows = ([row | {"time_us": 0, "path": 0} for row in run.to_dict()["tensors"]] for run in runs)
    assert next(rows) == next(rows) == next(rows)
