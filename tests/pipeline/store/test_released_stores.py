"""Stores of format 1, as released. Every later release must open them, so never remake them.

The model doubles x = [[1, 2], [3, 200]], squares it and takes the root. The last square is past
fp16's range. Each row of x is a sample of the batches. The device's profile is `support.profiles`.
The quantization is of one product with a 4x4 matrix.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import tensortap
from tensortap.pipeline.ir.fingerprint import fingerprint
from tensortap.workflows.inputs.model import Model

STORES = Path(__file__).parents[2] / "data" / "stores"
INF = float("inf")


def picked(entries, *keys):
    return [tuple(entry[key] for key in keys) for entry in entries]


def holds(read, stored):
    """Whether nothing that was stored is lost or changed. A later release may add keys."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


@pytest.mark.parametrize(
    "name", ["profile", "diagnosis", "transdata", "batch", "jobs/jobs/model_fp32", "quantization"]
)
def test_a_summary_opens_whole(cli, name):
    kind, _, job = name.partition("/")
    store = STORES / f"{kind}.zarr" / job
    stored = json.loads((store / "zarr.json").read_text())["attributes"]["tensortap"]["summary"]
    stored.pop("computed", None)  # by the call that reads it
    if kind == "quantization":
        stored.pop("run")  # the token of its arrays
    assert holds(cli("show", store, "--json").json, stored)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("profile", "first in squared (0 NaN, 1 infinite), from layer square"),
        ("diagnosis", "The product reaches 160,000"),
        ("transdata", "80.625000(us), accounted for 4.031250%"),
        ("batch", "Least headroom: 0.409x"),
        ("jobs", "Least headroom: 2.13e+33x"),
        ("quantization", "int8.onnx is ok on 2 held-out samples"),
    ],
)
def test_a_store_prints_and_gives_a_report(cli, kind, words):
    assert words in cli("show", STORES / f"{kind}.zarr").out
    assert cli("report", STORES / f"{kind}.zarr", "-o", "page.html").code == 0


def test_the_profile_and_its_dump():
    run = tensortap.open_run(STORES / "profile.zarr")
    summary = run.to_dict()
    assert picked(summary["tensors"], "name", "alias", "mean", "max", "inf") == [
        ("x/NC1HWC0", "squared_reuse0", 51.5, 200, 0),
        ("doubled", "doubled_reuse0", 103, 400, 0),
        ("squared", "squared_reuse1", "inf", 36, 1),
        ("y", "y_reuse0", "inf", 6, 1),
        ("y/NCHW", "doubled_reuse1", "inf", 6, 1),
    ]
    assert summary["memory"] == {"buffers": 3, "planned_bytes": 24, "unshared_bytes": 40}
    dumped = {
        "x/NC1HWC0": [1, 2, 3, 200],
        "doubled": [2, 4, 6, 400],
        "squared_reuse1": [4, 16, 36, INF],
        "y": [2, 4, 6, INF],
        "y/NCHW": [2, 4, 6, INF],
    }
    for name, values in dumped.items():
        expected = np.float16(values).reshape(2, 1, 1, 2)
        np.testing.assert_array_equal(run.tensor(name), expected, strict=True)
    conversions = tensortap.transdata(run.store).to_dict()["conversions"]
    assert picked(conversions, "output_format", "cause") == [
        ("NC1HWC0", "double"),
        ("NCHW", "root"),
    ]
    assert tensortap.compare(run.store, run.store).verdict == "match"


def test_the_diagnosis(cli):
    found = cli("show", STORES / "diagnosis.zarr", "--json").json
    assert (found["verdict"], found["keep_fp32"]) == ("degraded", ["square", "root"])
    assert picked(found["causes"], "layer", "kind", "tensor") == [("square", "overflow", "squared")]
    assert picked(found["tensors"], "peak") == [(400,), (160000,), (400,)]


def test_the_transdata_analysis():
    summary = tensortap.transdata(STORES / "transdata.zarr").to_dict()
    assert picked([summary], "total_us", "transdata_us", "count") == [(2000, 80.625, 6)]
    assert picked(summary["ranking"], "cause", "duration_us")[0] == ("norm", 31.125)


def test_the_batches():
    single = tensortap.open_batch(STORES / "batch.zarr").to_dict()
    assert picked(single["tensors"], "name", "peak", "non_finite_samples") == [
        ("doubled", 400, 0),
        ("squared", 160000, 1),
        ("y", 400, 1),
    ]
    assert picked(single["worst"], "sample") == [("b.npy",), ("a.npy",)]
    jobs = tensortap.open_batch(STORES / "jobs.zarr").to_dict()["jobs"]
    assert picked(jobs, "name", "samples", "non_finite_samples") == [
        ("model_fp32", 2, 0),
        ("model_fp16", 2, 1),
    ]


@pytest.mark.parametrize(
    ("target", "released"),
    [("host", "09588ddbdcc95970"), ("arm", "4e7a99ada549b494"), ("ascend310", "cce7f13676d338f8")],
)
def test_a_model_keeps_the_fingerprint_by_which_a_stored_batch_resumes(target, released):
    assert fingerprint(Model("example:segmenter", target).graph) == released
