"""Two models that `compare` runs itself, and the judge's word on the outputs of dumps."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from onnxruntime import quantization

from tensortap import Profiler, compare
from tests.support.faults import index_that_overflows, named
from tests.support.heads import FEEDS, head, head_in_int8
from tests.support.models import build, normal, saved
from tests.support.oracles import runtime_tensors, session, snr_db


@pytest.fixture
def heads(cli, tmp_path):
    np.savez("in.npz", **FEEDS)
    return saved(head(), tmp_path, "a.onnx").name, saved(head_in_int8(), tmp_path, "b.onnx").name


@pytest.mark.parametrize("kind", ["models", "stores", "arrays"])
def test_one_scale_for_boxes_and_scores_diverges(kind, heads, cli):
    for model in heads:
        run = Profiler(model).run(FEEDS, output=f"{model}.zarr", dump=True)
        np.savez(f"{model}.npz", y=run.tensor("y"), boxes=run.tensor("boxes"))
    suffix = {"models": "", "stores": ".zarr", "arrays": ".npz"}[kind]
    flags = ["-i", "in.npz"] if kind == "models" else ["--min-snr", 15]
    result = cli("compare", *(model + suffix for model in heads), *flags)
    assert (result.code, result.out.startswith("diverged at y")) == (1, True)
    assert "channels 4 to 6 of y" in result.out
    lenient = [*(model + suffix for model in heads), *flags, "--metric", "y=iou@100"]
    assert cli("compare", *lenient).code == 0


def test_the_emulation_applies_to_the_second_and_junit_has_each_output(heads, cli, tmp_path):
    saved(head(vanishing=True), tmp_path)
    command = "compare", "a.onnx", "model.onnx", "-i", "in.npz", "--junit", "report.xml"
    assert cli(*command).code == 0
    assert not ElementTree.parse("report.xml").findall(".//failure")
    cli(*command).assert_refused("--overwrite")
    assert cli(*command, "--precision", "fp16", "--overwrite").code == 1
    failure = ElementTree.parse("report.xml").find(".//testcase[@name='output y']/failure")
    assert "(scores) are all zero" in failure.get("message")


def test_what_cannot_be_compared_is_refused(heads, cli, tmp_path):
    cli("compare", "a.onnx", "in.npz").assert_refused("a.onnx is a model", "two models")
    cli("compare", "in.npz", "in.npz", "--precision", "fp16").assert_refused("for two models")
    saved(build([named("Neg", "x", "z")], FEEDS), tmp_path)
    cli("compare", "a.onnx", "model.onnx").assert_refused("two forms of one model")


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


@pytest.fixture
def quantized(cli, tmp_path):
    """Its second block has one outlying filter, which costs the others their digits."""
    names, weights = (
        ["x", "r0", "r1", "y"],
        {f"w{k}": normal(8, 8, 3, 3, seed=k) / 8 for k in range(3)},
    )
    weights["w1"][0, 0, 0, 0] = -6
    nodes = []
    for k in range(3):
        nodes += [
            named("Conv", [names[k], f"w{k}"], f"c{k}"),
            named("Relu", [f"c{k}"], names[k + 1]),
        ]
    samples = [{"x": normal(1, 8, 12, 12, seed=k)} for k in range(6)]
    Path("set").mkdir()
    for number, sample in enumerate(samples):
        np.savez(f"set/{number}.npz", **sample)
    path = saved(build(nodes, samples[0], weights, opset=13), tmp_path)
    quantization.quantize_static(path, "qdq.onnx", Calibration(samples))
    return path, "qdq.onnx", samples


def test_a_qdq_model_pairs_with_its_original_under_the_limit_of_int8(quantized):
    original, qdq, samples = quantized
    found = compare(original, qdq, dataset="set").to_dict()
    assert (found["verdict"], found["precision"], found["samples"]) == ("match", "int8", 6)
    outputs = [
        [session(m, every_output=False).run(None, x)[0] for m in (original, qdq)] for x in samples
    ]
    snrs = [snr_db(*pair) for pair in outputs]
    assert found["worst_sample"] == f"{np.argmin(snrs)}.npz"
    assert found["outputs"][0]["worst_snr_db"] == pytest.approx(min(snrs), abs=0.1)
    first, worst = found["tensors"][0], samples[np.argmin(snrs)]
    ours, theirs = (runtime_tensors(model, worst) for model in (original, qdq))
    assert (first["name"], "Dequantize" in first["other"]) == ("r0", True)
    assert first["snr_db"] == pytest.approx(snr_db(ours["r0"], theirs[first["other"]]), abs=0.1)
    assert found["ranking"][0]["name"] == "r1"


def test_so_do_their_dumps(quantized):
    *models, samples = quantized
    for name, model in zip("ab", models, strict=True):
        Profiler(model).run(samples[0], output=name, dump=True)
    found = compare("a", "b").to_dict()
    assert (found["verdict"], found["precision"], found["passing"]) == ("match", "int8", [])


def test_a_model_that_stops_in_low_precision_diverges(cli, tmp_path):
    model = saved(index_that_overflows(), tmp_path)
    np.savez("in.npz", x=np.float32([9, 0]))
    result = cli("compare", model, model, "-i", "in.npz", "--precision", "fp16")
    assert (result.code, "y cannot be computed" in result.out) == (1, True)
    assert "out of bounds" in result.err


def test_an_output_that_no_layer_writes_can_diverge(cli, tmp_path):
    for name, value in (("a", 1), ("b", 2)):
        model = build([named("Neg", "x", "y")], {"x": [2]}, {"w": np.float32([value])}, ["y", "w"])
        saved(model, tmp_path, f"{name}.onnx")
    result = cli("compare", "a.onnx", "b.onnx", "--html", "page.html", "--junit", "report.xml")
    assert (result.code, result.out.startswith("diverged at w")) == (1, True)


@pytest.mark.parametrize("as_floats", [False, True])
def test_labels_are_labels_on_either_side_of_a_cast(as_floats, tmp_path):
    labels = np.arange(3001, 3101).astype("f4" if as_floats else "i8")
    for name, step in (("a", 0), ("b", 1)):
        nodes = [named("Add", "x step", "sum"), named("Cast", "sum", "y", to=7 if as_floats else 1)]
        model = build(nodes, {"x": labels}, {"step": labels.dtype.type(step)})
        saved(model, tmp_path, f"{name}.onnx")
    for metrics in ([], ["top1"]):
        found = compare(
            tmp_path / "a.onnx", tmp_path / "b.onnx", inputs={"x": labels}, metrics=metrics
        )
        assert (found.verdict, found.to_dict()["outputs"][0]["value"]) == ("diverged", 0)


@pytest.mark.parametrize(("score", "code"), [(0.22, 0), (0.9, 1)])
def test_dumps_may_hold_different_numbers_of_boxes(score, code, cli):
    rows = np.float32([[0, 0, 10, 10, 0.9, 1], [5, 50, 9, 70, score, 1]])
    np.savez("a.npz", y=rows), np.savez("b.npz", y=rows[:1])
    assert cli("compare", "a.npz", "b.npz", "--metric", "boxes").code == code


def test_a_layer_that_overflows_adds_infinite_noise(tmp_path):
    model = saved(build([named("Exp", "x", "y")], {"x": [2]}), tmp_path)
    found = compare(model, model, inputs={"x": np.float32([1, 20])}, precision="fp16").to_dict()
    assert [(row["name"], row["added_db"]) for row in found["ranking"]] == [("y", "-inf")]
    assert found["outputs"][0]["explanation"] == "y has 1 new infinite value"


def stored_with_boxes(name, last=("Identity", "c"), output="boxes"):
    nodes = [named("Relu", "x", "r"), named("Sigmoid", "r", "scores"), named("Tanh", "r", "c")]
    nodes += [named(last[0], last[1], output, **dict(last[2:]))] if last else []
    feeds, stored = {"x": normal(2, 8, 6, 5)}, {"zero": np.array([0]), "one": np.array([1])}
    model = build(nodes if last else nodes[:2], feeds, stored, ["scores", *[output] * bool(last)])
    Profiler(saved(model, Path(), f"{name}.onnx")).run(feeds, output=name, dump=True)
    return name


@pytest.mark.parametrize(
    "last", [("Transpose", "c", ("perm", [0, 2, 3, 1])), ("Slice", "c zero one zero")]
)
def test_a_stored_output_in_another_shape_diverges(cli, last):
    assert compare(stored_with_boxes("a"), stored_with_boxes("b", last)).verdict == "diverged"


def test_a_stored_output_that_was_not_compared_is_never_passed_over(cli):
    whole = stored_with_boxes("a")
    assert "leaves out the outputs 'boxes'" in cli("compare", whole, stored_with_boxes("b", ())).err
    other = stored_with_boxes("c", ("Neg", "c"), "corners")
    cli("compare", whole, other).assert_refused("'boxes'", "'corners'")
