import sys

import numpy as np
import onnx
import pytest

from tensortap import diagnose
from tests.support.language import norm_stack
from tests.support.models import build, node, normal, saved
from tests.support.oracles import runtime_tensors

X = normal(2, 4)


@pytest.fixture
def model(tmp_path):
    nodes = [
        node("Tanh", "x", "before"),
        node("Mystery", "before", "unknown", domain="acme", name="mystery"),
        node("Neg", "x", "beside"),
        node("Add", "unknown beside", "y", name="after"),
        node("Abs", "x", "z", name="last"),
    ]
    return saved(build(nodes, {"x": X}, outputs=["y", "z"]), tmp_path)


def names(result):
    return [row["name"] for row in result.json["tensors"]]


def test_all_that_needs_no_unknown_operator_is_run_and_judged(cli, model):
    cli("profile", model).assert_refused("acme.Mystery", "--skip-unsupported")
    result = cli("profile", model, "--skip-unsupported", "--json")
    assert (names(result), result.json["left_out"]) == (
        ["before", "beside", "z"],
        ["mystery", "after"],
    )
    assert "Left out: 2 layers" in result.err
    found = cli("diagnose", model, "--skip-unsupported", "--json").json
    assert {output["name"] for output in found["outputs"]} == {"before", "beside", "z"}
    assert any("Only a part" in warning for warning in found["warnings"])
    assert "Only a part" in cli("diagnose", model, "--until", "z", "--fix", "f.onnx").err
    assert runtime_tensors(onnx.load("f.onnx"), {"x": X})["z"] == pytest.approx(abs(X), 1e-3)


def test_until_cuts_by_a_tensor_or_a_layer(cli, model):
    assert names(cli("profile", model, "--until", "before", "--until", "last", "--json")) == [
        "before",
        "z",
    ]
    assert cli("compare", model, model, "--until", "beside").code == 0
    cli("profile", model, "--until", "befor").assert_refused("'before'")
    cli("profile", model, "--until", "unknown").assert_refused("acme.Mystery")


def test_an_unknown_operator_in_a_branch_takes_the_whole_if(cli, tmp_path):
    def branch(*nodes):
        return onnx.helper.make_graph(
            nodes, "body", [], [onnx.ValueInfoProto(name=nodes[-1].output[0])]
        )

    def choice(result, other):
        return node(
            "If",
            "flag",
            result,
            then_branch=branch(node("Neg", "t", f"{result}0")),
            else_branch=branch(other),
        )

    nodes = [node("Tanh", "x", "t"), choice("good", node("Abs", "t", "a"))]
    nodes.append(choice("bad", node("Mystery", "good", "m", domain="acme")))
    path = saved(build(nodes, {"x": X, "flag": np.array(True)}), tmp_path)
    assert set(names(cli("profile", path, "--skip-unsupported", "--json"))) == {
        "t",
        "good0",
        "a",
        "good",
    }
    cli("profile", path, "--until", "a").assert_refused("inside control flow")


def test_a_classifier_is_profiled_up_to_its_map(cli, tmp_path):
    zip_map = node("ZipMap", "p", "y", domain="ai.onnx.ml", classlabels_int64s=[0, 1, 2, 3])
    model = build([node("Softmax", "x", "p"), zip_map], {"x": X})
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    result = cli("profile", saved(model, tmp_path), "--json")
    assert (names(result), result.json["left_out"]) == (["p"], ["y"])


def test_a_terminal_gets_a_long_table_by_block(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tensortap.workflows.output.text.blocks.MAX_ROWS", 100)
    model, inputs = norm_stack(tmp_path)
    command = ("profile", model, "-i", inputs, "--precision", "fp16")
    assert "normed29" in cli(*command).out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    short = cli(*command).out
    assert ("square0" in short, "/layers.29 " in short, "normed29" in short) == (True, True, False)
    assert "normed29" in cli(*command, "--all-rows").out
    assert cli(*command, "--format", "lite").out.count("MatMul") == 30


def test_a_written_part_passes_the_checker(tmp_path):
    model = saved(build([node("Relu", "x", "r"), node("Exp", "r", "y")], {"x": ["n", 2]}), tmp_path)
    diagnose(model, until=["r"], fix=tmp_path / "part.onnx")
    onnx.checker.check_model(tmp_path / "part.onnx", full_check=True)
