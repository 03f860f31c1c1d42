"""Each target's fp16 arithmetic, against what the real runtimes computed on ARM."""

import json

import numpy as np
import pytest

from tensortap import Profiler, diagnose
from tests.support.models import build, node, saved
from tests.support.oracles import snr_db
from tests.support.outside import data_file, paddle_model, real_inputs, real_model

RUNTIMES = {"arm": "lite", "mnn": "mnn", "ncnn": "ncnn", "ort-arm": "ort"}
ALL = " ".join(RUNTIMES)


def conv(taps, stride=1, group=1):
    return "Conv", {"pads": [taps // 2] * 4, "strides": [stride] * 2, "group": group}


# The operator, and the targets that give its very bits.
PROBES = {
    "conv1x1": (conv(1), ALL),
    "conv1x1_1024": (conv(1), ALL),
    "conv1x1_one_pixel": (conv(1), ALL),
    "conv3x3_s2": (conv(3, 2), ALL),
    "conv3x3_s2_wide": (conv(3, 2), ALL),
    "conv3x3_s1": (conv(3), "ort-arm"),
    "conv3x3_s1_small": (conv(3), "ort-arm"),
    "depthwise3": (conv(3, group=16), "mnn ort-arm"),
    "depthwise5": (conv(5, group=16), ALL),
    "matmul": (("MatMul", {}), ALL),
    "gemm_one_row": (("Gemm", {}), "arm mnn ort-arm"),
    "global_pool": (("GlobalAveragePool", {}), ALL),
    "softmax": (("Softmax", {}), "arm"),
    "hard_swish": (("HardSwish", {}), "arm mnn ncnn"),
}


@pytest.mark.parametrize("target", RUNTIMES)
@pytest.mark.parametrize("name", PROBES)
def test_a_single_operator(name, target, tmp_path):
    ((op, attributes), exact_on), probe = PROBES[name], np.load(data_file(f"arm/probes/{name}.npz"))
    feeds, weights = (
        {"x": probe["x"].astype("f4")},
        {k: probe[k].astype("f4") for k in ("w0", "w1") if k in probe},
    )
    path = saved(build([node(op, ["x", *weights], "y", **attributes)], feeds, weights), tmp_path)
    exact, whole, cut = (
        Profiler(path, **options).run(feeds).tensor("y")
        for options in ({}, *({"target": target, "precision": "fp16", "blocks": n} for n in (1, 5)))
    )
    real = probe[RUNTIMES[target]].reshape(exact.shape)
    np.testing.assert_array_equal(whole, cut)
    if target in exact_on.split():
        np.testing.assert_array_equal(whole, real)
    assert snr_db(exact, whole) == pytest.approx(snr_db(exact, real), abs=1.5)


def model_for(target, name):
    return paddle_model(name) if target == "arm" else real_model(name)


def recorded(case):
    arrays = np.load(data_file(f"arm/{case}.npz"))
    return {key.removeprefix("input/"): arrays[key] for key in arrays if key.startswith("input/")}


def logits(model, feeds, store, **options):
    """The input of the last softmax."""
    profiler = Profiler(model, **options)
    (*_, last) = (n for _, n in profiler._model.graph.nodes() if n.op == "Softmax")
    name = last.inputs[0]
    return profiler.run(feeds, output=store, overwrite=True, dump_only=name).tensor(name)


@pytest.mark.parametrize("target", RUNTIMES)
@pytest.mark.parametrize("case", ["cls_n", "rec4_a", "rec4_b"])
def test_the_snr_of_a_whole_model(case, target, tmp_path):
    model, feeds, store = (
        model_for(target, case.partition("_")[0]),
        recorded(case),
        tmp_path / "run",
    )
    exact, ours = (
        logits(model, feeds, store),
        logits(model, feeds, store, target=target, precision="fp16"),
    )
    _, real = json.loads(data_file("arm/snr.json").read_text())[case][RUNTIMES[target]]
    assert snr_db(exact, ours) == pytest.approx(real, abs=3 if target == "arm" else 6)


@pytest.mark.parametrize("target", RUNTIMES)
def test_the_detector_is_degraded_on_every_runtime(target):
    found = diagnose(
        model_for(target, "det4"), recorded("det4_b"), target=target, precision="fp16"
    ).to_dict()
    assert (found["verdict"], found["outputs"][0]["nan"] > 0) == ("degraded", True)
    assert found["causes"][0]["kind"] == (
        "sum_overflow" if target == "ort-arm" else "winograd_overflow"
    )
    if target == "arm":
        assert found["keep_fp32"] == ["conv2d_497.tmp_0"]  # the head's 3x3 convolution


def test_storage_alone_passes_the_detector(cli):
    np.savez("in.npz", **recorded("det4_b"))
    command = "diagnose", paddle_model("det4"), "-i", "in.npz", "--target", "arm"
    found = cli(*command, "--arithmetic", "fp32", "--json").json
    assert (found["verdict"], found["arithmetic"]) == ("ok", "fp32")


def test_magika_is_lost_in_mnn_too_where_its_sum_is_clamped():
    assert diagnose(real_model("magika"), real_inputs("magika"), target="mnn").verdict == "degraded"


@pytest.mark.parametrize(
    ("target", "ones", "hundreds", "large"),
    [
        ("arm", 2048, 97.3, np.inf),
        ("mnn", 4096, 64, 65504),
        ("ncnn", 2048, 100, np.inf),
        ("ort-arm", 2048, np.inf, np.inf),
    ],
)
def test_the_extremes_that_the_runtimes_gave(target, ones, hundreds, large, tmp_path):
    def first(op, x, *w):
        weights = dict(zip("w", w, strict=False))
        path = saved(build([node(op, ["x", *weights], "y")], {"x": x}, weights), tmp_path)
        return Profiler(path, target=target, precision="fp16").run({"x": x}).tensor("y").flat[0]

    assert first("Conv", np.ones((1, 4096, 4, 4), "f4"), np.ones((16, 4096, 1, 1), "f4")) == ones
    assert first("GlobalAveragePool", np.full((1, 8, 64, 64), 100, "f4")) == pytest.approx(
        hundreds, abs=0.05
    )
    assert first("Conv", np.full((1, 1, 4, 4), 1e5, "f4"), np.ones((1, 1, 1, 1), "f4")) == large
