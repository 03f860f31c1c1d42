"""Faults inside a layer, which none of its tensors shows."""

import numpy as np
import pytest

from tensortap import diagnose
from tests.support.faults import named
from tests.support.models import build, ints, normal, saved

NEAR_30 = 30 + normal(1, 8, 56, 56)
NEAR_300 = 300 + 30 * normal(1, 8, 6, 6)
ONES = np.ones(8, "f4")
INSIDE = {
    "ReduceMean": (NEAR_30, {"axes": ints(2, 3)}, {}, NEAR_30.sum((2, 3), "f8").max()),
    "GlobalAveragePool": (NEAR_30, {}, {}, NEAR_30.sum((2, 3), "f8").max()),
    "RMSNormalization": (NEAR_300, {"scale": ONES[:6]}, {}, NEAR_300.max() ** 2),
    "LRN": (NEAR_300, {}, {"size": 5}, NEAR_300.max() ** 2),
    "ReduceL2": (NEAR_300, {}, {}, NEAR_300.max() ** 2),
    "InstanceNormalization": (
        NEAR_30 * 10 - 300,
        {"a": ONES, "b": ONES},
        {},
        3136 * 100 * NEAR_30.var((2, 3)).max(),
    ),
    "MatMul": (np.float32([[200, 200, -200]] * 2), {"w": np.full((3, 2), 200, "f4")}, {}, 80_000),
}


def diagnosed(folder, op, x, weights, attributes, **options):
    model = build([named(op, ["x", *weights], "y", **attributes)], {"x": x}, weights, opset=23)
    return diagnose(saved(model, folder), {"x": x}, **options).to_dict()


@pytest.mark.parametrize("target", ["host", "ascend310"])
@pytest.mark.parametrize("op", INSIDE)
def test_a_sum_or_square_past_the_range_is_a_hazard(op, target, tmp_path):
    x, *rest, peak = INSIDE[op]
    found = diagnosed(tmp_path, op, x, *rest, target=target, blocks=2)
    (hazard,) = found["hazards"]
    reached = hazard["explanation"].partition("reaches ")[2].partition(";")[0]
    assert (found["verdict"], float(reached.replace(",", ""))) == (
        "ok",
        pytest.approx(peak, rel=2e-3),
    )
    assert not diagnosed(tmp_path, op, x / 64, *rest, target=target)["hazards"]
    assert not diagnosed(tmp_path, op, x, *rest, precision="bf16")["hazards"]


def test_it_is_a_cause_where_the_target_sums_in_fp16(tmp_path):
    fixed = tmp_path / "fixed.onnx"
    found = diagnosed(tmp_path, "MatMul", *INSIDE["MatMul"][:3], target="ncnn", fix=fixed)
    (cause,) = found["causes"]
    assert (cause["kind"], found["hazards"], found["fix"]["verdict"]) == ("sum_overflow", [], "ok")
    assert cause["explanation"].startswith("The running sum reaches 80,000; fp16 ends at 65,504.")


def test_a_long_sum_is_blamed_for_what_it_loses(tmp_path):
    x, w = 1 + normal(4, 4608) / 10, 1 + normal(4608, 8) / 10
    found = diagnosed(tmp_path, "MatMul", x, {"w": w}, {}, target="ort-arm")
    (cause,), loss = found["causes"], 74 - found["outputs"][0]["snr_db"]
    words, _, decibels = cause["explanation"].removesuffix(" dB.").rpartition(" ")
    assert (cause["kind"], words) == ("accumulation", "Summing 4,608 terms in fp16 loses")
    assert float(decibels) == pytest.approx(loss, abs=2)


def test_without_a_target_the_verdict_says_that_it_covers_storage_only(cli):
    assert "covers storage only" in cli("diagnose", "example:segmenter").out
    assert "storage only" not in cli("diagnose", "example:segmenter", "--target", "mnn").out
