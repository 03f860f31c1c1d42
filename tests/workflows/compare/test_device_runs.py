"""Logs of real models under a device's fusions, healthy and with a wrong kernel planted."""

import functools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tensortap import Profiler
from tensortap.ops.kernels.registry import KERNELS
from tensortap.workflows.compare.command import compare
from tensortap.workflows.formats.lite_log import read_log
from tensortap.workflows.output.text.lite import lite_table
from tests.support.devices import FOOTER, write_log
from tests.support.outside import data_file, real_inputs, real_model


@pytest.fixture(scope="module")
def feeds():
    chance = np.random.RandomState(7)
    shapes = {"image": (1, 4, 192, 192), "reference_enc": (1, 480, 6, 6)}
    return {name: chance.rand(*shape).astype(np.float32) for name, shape in shapes.items()}


@pytest.fixture(scope="module")
def exact(feeds, tmp_path_factory):
    store = tmp_path_factory.mktemp("seg") / "run.zarr"
    Profiler(data_file("paddle/seg")).run(feeds, output=store)
    return store


def log_of(model, feeds, folder, target, **options):
    run = Profiler(model, target=target, precision="fp16", blocks=1, **options).run(feeds)
    Path(folder, "device.log").write_text(lite_table(run._summary))
    return folder / "device.log"


@pytest.mark.parametrize("target", ["host", "arm", "opencl", "ascend310"])
def test_a_log_in_fp16_matches_the_float32_run(exact, feeds, tmp_path, target):
    result = compare(exact, log_of(data_file("paddle/seg"), feeds, tmp_path, target)).to_dict()
    assert (result["verdict"], result["passing"]) == ("match", [])
    assert len(result["tensors"]) > 70
    rows = {entry.name: entry.op for entry in read_log(tmp_path / "device.log")[0].entries}
    unmatched = {rows[name] for name in result["unmatched"]["other"]}
    assert unmatched <= {"io_copy", "layout", "calib", "TransData"}


def test_paddles_own_statistics_in_paddle_lites_own_order_match(exact, tmp_path):
    plans = json.loads(data_file("paddle/seg/lite_2.12_plans.json").read_text())
    recorded = json.loads(data_file("paddle/seg/stats_noise.json").read_text())["tensors"]
    statistics = {tensor["name"]: tensor for tensor in recorded}
    ops = [op for op in plans["x86"] if op["type"] not in ("feed", "fetch")]
    truth = [next(n for n in op["outputs"] if not statistics[n].get("unused")) for op in ops]
    lines = [
        f"{op['type']}:arm/float/NCHW shared:arm/float/NCHW {{{str(row['shape'])[1:-1]}}} "
        f"{row['mean']:f} {row['std']:f} {row['ave_grow_rate_lite']:f}"
        for op, row in zip(ops, map(statistics.get, truth), strict=True)
    ]
    result = compare(exact, write_log(tmp_path / "log", lines + FOOTER)).to_dict()
    assert (result["verdict"], result["precision"]) == ("match", "fp32")
    assert sorted(t["name"] for t in result["tensors"] if t["ok"]) == sorted(truth)


def wrong_corners(kernel, x, *rest, **attributes):
    if x.shape == (1, 96, 6, 6):
        attributes["coordinate_transformation_mode"] = "align_corners"
    return kernel(x, *rest, **attributes)


def transposed_window(kernel, x, w, *rest, **attributes):
    wrong = w.swapaxes(2, 3).copy() if x.shape == (1, 240, 24, 24) else w
    return kernel(x, wrong, *rest, **attributes)


def planted(fault, kernel):
    def on_device(device, *arguments, **attributes):
        return fault(functools.partial(kernel.on_device, device), *arguments, **attributes)

    function = functools.partial(fault, kernel.function)
    return replace(kernel, function=function, on_device=kernel.on_device and on_device)


def lost_channels(kernel, x, w, *rest, **attributes):
    wrong = w * (np.arange(64) < 60)[:, None, None] if w.shape == (24, 64, 1, 1) else w
    return kernel(x, wrong, *rest, **attributes)


@pytest.mark.parametrize("target", ["arm", "opencl"])
@pytest.mark.parametrize(
    ("op", "fault", "tensor"),
    [
        ("Resize", wrong_corners, "bilinear_interp_1.tmp_0"),
        ("Conv", transposed_window, "relu_14.tmp_0"),
        ("Conv", lost_channels, "batch_norm_6.tmp_2"),
    ],
)
def test_a_wrong_kernel_is_named(exact, feeds, tmp_path, monkeypatch, target, op, fault, tensor):
    """A device's own sums can hide a faint fault, except from a run that has them too."""
    model, emulated = data_file("paddle/seg"), tmp_path / "emulated"
    Profiler(model, target=target, precision="fp16").run(feeds, output=emulated)
    monkeypatch.setitem(KERNELS, ("", op), [planted(fault, kernel) for kernel in KERNELS["", op]])
    assert compare(emulated, log_of(model, feeds, tmp_path, target)).first_divergence == tensor
    log = log_of(model, feeds, tmp_path, target, arithmetic="fp32")
    assert compare(exact, log).first_divergence == tensor


@pytest.mark.parametrize(
    ("name", "target", "first"),
    [
        ("det4", "host", "batch_norm_0.tmp_3"),
        ("det4", "opencl", None),
        ("minilm", "host", "/Mul_output_0"),
    ],
)
def test_real_failures_in_fp16_show_in_a_log(tmp_path, name, target, first):
    model, inputs = real_model(name), real_inputs(name)
    Profiler(model).run(inputs, output=tmp_path / "run")
    assert (
        compare(tmp_path / "run", log_of(model, inputs, tmp_path, target)).first_divergence == first
    )
