from onnx import helper

from tensortap.workflows.operators import list_ops
from tests.support.commands import run_as_process
from tests.support.models import build, node, normal, saved
from tests.support.outside import data_file


def by_name(result):
    return {(o["domain"], o["op"]): o for o in result["operators"]}


def test_the_catalogue(cli):
    found = by_name(run_as_process("ops", "--json").json)  # in which no model has been loaded
    for key in [("ai.onnx", "Conv"), ("ai.onnx", "Loop"), ("paddle", "conv2d")]:
        assert found[key]["native"]
    assert not found["ai.onnx", "Det"]["native"]
    assert not {"StringConcat", "SequenceAt", "CastMap"} & {name for _, name in found}
    text = cli("ops")
    assert text.code == 0
    assert set(text.out.split()) >= {name for _, name in found}
    assert max(map(len, text.out.splitlines())) <= 120


def test_a_model_is_checked_without_its_inputs(cli, tmp_path):
    nodes = [node("Relu", "x", "a", name="first"), node("Relu", "a", "b"), node("Det", "b", "y")]
    model = saved(build(nodes, {"x": ["n", "m", "m"]}), tmp_path)
    result = cli("ops", model, "--json")
    assert (result.code, result.json) == (0, list_ops(model).to_dict())
    assert [tuple(o.values()) for o in result.json["operators"]] == [
        ("ai.onnx", "Det", True, False, 1, "y"),
        ("ai.onnx", "Relu", True, True, 2, "first"),
    ]
    assert "onnx.reference computes 1 layer." in cli("ops", model).out


def test_every_missing_operator_is_named(cli, tmp_path):
    nodes = [
        node("Odd\x1b[2J", "x", "a", domain="acme"),
        node("SequenceConstruct", "a", "y"),
    ]
    model = build(nodes, {"x": normal(1, 1, 2, 2)})
    model.opset_import.append(helper.make_opsetid("acme", 1))
    result = cli("ops", saved(model, tmp_path))
    assert (result.code, result.out.count("not supported")) == (1, 2)
    assert "--plugin" in result.out
    assert "\x1b" not in result.out


def test_a_paddle_model_lists_its_own_operators():
    result = list_ops(data_file("paddle/seg")).to_dict()
    assert result["supported"]
    assert {domain for domain, _ in by_name(result)} == {"paddle"}
    assert by_name(result)["paddle", "conv2d"]["native"]


def test_a_missing_model_is_refused(cli):
    cli("ops", "absent.onnx").assert_refused("absent.onnx")
