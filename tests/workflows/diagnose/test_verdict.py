"""What `diagnose` says of joined outputs, converted models and datasets."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

from tensortap import diagnose
from tests.support.faults import lost_epsilon, named, overflow, planted, scalars
from tests.support.heads import FEEDS, head
from tests.support.models import build, ints, node, normal, saved
from tests.support.oracles import session, snr_db

JOINS = {
    "plain": ([named("Concat", "boxes scores", "y", axis=1)], "channels 4 to 6 of y (scores) are"),
    "transposed": (
        [
            named("Concat", "boxes scores", "j", axis=1),
            named("Transpose", "j", "y", perm=[0, 2, 1]),
        ],
        "channels 4 to 6 of y (scores), on axis 2, are",
    ),
    "nested": (
        [named("Concat", "scores boxes", "j", axis=1), named("Concat", "boxes j", "y", axis=1)],
        "channels 4 to 6 of y (scores) are",
    ),
    "flat": (
        [named("Concat", "boxes scores", "j", axis=1), named("Flatten", "j", "y")],
        "channels 1600 to 2799 of y (scores) are",
    ),
}


@pytest.mark.parametrize("join", JOINS)
def test_lost_scores_are_named_with_their_cause(join, tmp_path):
    nodes, words = JOINS[join]
    found = diagnose(saved(head(nodes, vanishing=True), tmp_path), FEEDS).to_dict()
    (output,), (cause,) = found["outputs"], found["causes"]
    assert (found["verdict"], cause["layer"]) == ("degraded", "small")
    assert (output["snr_db"] > 50, output["explanation"]) == (True, f"{words} all zero")
    assert diagnose(saved(head(nodes), tmp_path), FEEDS).verdict == "ok"


def test_a_metric_decides(cli, tmp_path):
    np.savez("in.npz", x=np.linspace(1, 1.001, 600, dtype="f4").reshape(3, 200))
    command = "diagnose", saved(build([named("Exp", "x", "y")], {"x": [3, 200]}), tmp_path)
    assert cli(*command, "-i", "in.npz").code == 0
    result = cli(*command, "-i", "in.npz", "--metric", "top1")
    assert (result.code, "top1 0 (under 0.99)" in result.out) == (1, True)
    cli(*command, "--metric", "top5").assert_refused("snr, cosine, top1")


def normalised_by_a_huge_variance():
    norm = named("BatchNormalization", "c gamma zero zero variance", "n")
    nodes = [named("Conv", "x w", "c"), norm, named("Sigmoid", "n", "y")]
    weights = {"w": normal(4, 3, 1, 1) * 2000, "variance": np.full(4, 2e7, "f4")}
    weights |= {"gamma": np.ones(4, "f4"), "zero": np.zeros(4, "f4")}
    feeds = {"x": normal(1, 3, 8, 8)}
    return onnx.shape_inference.infer_shapes(build(nodes, feeds, weights)), feeds


def test_a_converters_damage_is_seen_against_the_original_only(tmp_path):
    model, feeds = normalised_by_a_huge_variance()
    original = saved(model, tmp_path)
    converted = saved(convert_float_to_float16(model, keep_io_types=True), tmp_path, "half.onnx")
    assert "cannot be seen" in diagnose(converted, feeds).to_dict()["warnings"][0]
    found = diagnose(converted, feeds, reference=original).to_dict()
    right, wrong = (
        session(x, every_output=False).run(None, feeds)[0] for x in (original, converted)
    )
    assert (found["verdict"], found["as_declared"], found["keep_fp32"]) == ("degraded", True, [])
    assert found["outputs"][0]["snr_db"] == pytest.approx(snr_db(right, wrong), abs=0.1)
    assert [(c["kind"], c["tensor"]) for c in found["causes"]] == [("conversion", "variance")]


def test_our_own_fixed_file_is_ok_unless_it_is_rounded_again(tmp_path):
    model, feeds = normalised_by_a_huge_variance()
    original, fixed = saved(model, tmp_path), tmp_path / "fixed.onnx"
    assert diagnose(original, feeds, fix=fixed).keep_fp32 == ["n"]
    assert diagnose(fixed, feeds, reference=original).verdict == "ok"
    assert diagnose(fixed, feeds, reference=original, precision="fp16").verdict == "degraded"


def rms_norm(x, y):
    return [
        named("Pow", [x, "two"], f"{y}_square"),
        named("ReduceMean", [f"{y}_square", "last"], f"{y}_mean"),
        named("Sqrt", [f"{y}_mean"], f"{y}_root"),
        named("Div", [x, f"{y}_root"], y),
    ]


def test_a_fix_goes_on_past_the_limit_while_overflows_cost_much(tmp_path):
    """As in T5, every norm of a large residual stream overflows, and some matter less."""
    shares, feeds = {"a": 1, "b": 0.03, "c": 0.02, "d": 1e-7}, {"x": normal(4, 64) * 400}
    nodes = [n for y in shares for n in (*rms_norm("x", y), named("Mul", [y, f"k{y}"], f"{y}_k"))]
    weights = scalars(two=2, **{f"k{y}": k for y, k in shares.items()}) | {"last": ints(-1)}
    nodes.append(named("Sum", [f"{y}_k" for y in shares], "y"))
    path = saved(build(nodes, feeds, weights), tmp_path)
    found = diagnose(path, feeds, fix=tmp_path / "fixed.onnx").to_dict()
    assert {name[0] for name in found["keep_fp32"]} == set("abc")
    assert found["outputs_after"][0]["snr_db"] > 60
    assert "d_square" in [hazard["layer"] for hazard in found["hazards"]]


def test_near_the_limit_it_says_what_more_layers_would_buy(tmp_path):
    names, feeds = ["x", *(f"n{k}" for k in range(12))], {"x": normal(256)}
    nodes = [named("Mul", [names[k], f"w{k}"], names[k + 1]) for k in range(12)]
    weights = {f"w{k}": 1 + normal(256, seed=k) / 50 for k in range(12)}
    path = saved(build(nodes, feeds, weights), tmp_path)
    found = diagnose(path, feeds, min_snr=63).to_dict()
    more = found["more_layers"][0]
    again = diagnose(path, feeds, keep_fp32=found["keep_fp32"] + more["keep_fp32"]).to_dict()
    assert again["outputs"][0]["snr_db"] == pytest.approx(float(more["snr_db"]))
    assert more["snr_db"] > found["outputs_after"][0]["snr_db"] + 1


def test_both_branches_of_an_if_are_converted(tmp_path):
    def branch(name):
        weight = numpy_helper.from_array(normal(64, 64, seed=len(name)), f"{name}_w")
        result = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        return helper.make_graph(
            [named("MatMul", ["x", weight.name], name)], name, [], [result], [weight]
        )

    choice = node("If", "cached", "y", then_branch=branch("with"), else_branch=branch("without"))
    feeds = {"x": normal(2, 64), "cached": np.array(False)}
    path, fixed = saved(build([choice], feeds), tmp_path), tmp_path / "fixed.onnx"
    fix = diagnose(path, feeds, fix=fixed).to_dict()["fix"]
    assert fixed.stat().st_size < 0.55 * path.stat().st_size
    assert (fix["low_work_share"], fix["low_bytes_share"]) == pytest.approx((1, 1), abs=0.001)


def test_a_shell_takes_all_the_printed_flags(cli, tmp_path):
    model, feeds, culprits = planted(1, overflow, lost_epsilon)
    np.savez("in.npz", **feeds)
    lines = cli("diagnose", saved(model, tmp_path), "-i", "in.npz").out.splitlines()
    flags = "\n".join(line for line in lines if "--keep-fp32" in line)
    taken = subprocess.run(
        ["sh", "-c", f"echo {flags}"], capture_output=True, text=True, check=True
    )
    assert taken.stdout.split()[1::2] == culprits


def two_rare_faults(folder, count=200):
    """Each of two channels overflows on its own few samples."""
    nodes, weights = [named("Split", "x", "a", axis=0, num_outputs=2)], {}
    nodes[0].output.append("b")
    for side in "ab":
        added, constants, _ = overflow(side, f"{side}y")
        nodes, weights = nodes + added, weights | constants
    (folder / "set").mkdir()
    for number in range(count):
        x = normal(2, 8, seed=number).clip(-1, 1)
        x[0, 0] += 9 * (number in (3, 5, 7, 8))
        x[1, 0] += 9 * (number == count - 63)
        np.save(folder / "set" / f"{number:03}.npy", x)
    return saved(build([*nodes, named("Add", "ay by", "y")], {"x": [2, 8]}, weights), folder)


@pytest.mark.parametrize("placement", [{"threads": 2}, {"workers": 1}], ids=str)
def test_one_keep_list_fixes_every_sample(placement, tmp_path):
    path, fixed = two_rare_faults(tmp_path), tmp_path / "fixed.onnx"
    found = diagnose(path, dataset=tmp_path / "set", fix=fixed, **placement).to_dict()
    assert (found["samples"], found["degraded_samples"]) == (200, 5)
    assert found["keep_fp32"] == ["ay_up", "ay", "by_up", "by"]
    assert {c["layer"]: c["samples"] for c in found["causes"]} == {"ay_up": 4, "by_up": 1}
    assert found["fix"]["verdict"] == "ok"


def test_a_sample_that_cannot_be_read_is_not_passed_over(cli, tmp_path):
    path = two_rare_faults(tmp_path, 3)
    (tmp_path / "set" / "001.npy").write_bytes(b"cut")
    result = cli("diagnose", path, "--dataset", "set", "-o", "run")
    assert (result.code, "001.npy" in result.err) == (1, True)
    assert "0 of 2 samples are degraded" in result.out
    assert cli("show", "run").out == result.out
    cli("diagnose", path, "--dataset", "set", "-i", "set/000.npy").assert_refused("Leave out -i")


def test_a_profile_flags_weights_and_points_to_diagnose(cli, tmp_path):
    model, feeds = normalised_by_a_huge_variance()
    np.savez("in.npz", **feeds)
    saved(model, tmp_path)
    printed = cli("profile", "model.onnx", "-i", "in.npz", "--precision", "fp16").out
    assert "The weight variance reaches 20,000,000" in printed
    assert printed.endswith("\n  tensortap diagnose model.onnx --precision fp16\n")
    flags = "--target mnn --precision fp16 --arithmetic fp32"
    assert cli("profile", "model.onnx", *flags.split()).out.endswith(f"model.onnx {flags}\n")
    assert "diagnose" not in cli("profile", "model.onnx", "-i", "in.npz").out
