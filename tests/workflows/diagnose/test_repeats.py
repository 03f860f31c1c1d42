"""Models with many alike blocks: one cause, a short keep list, and a search that can be stopped."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensortap
from tensortap.pipeline.analysis.diagnosis.error_profile import ErrorProfile
from tensortap.workflows.inputs.model import Model
from tests.support.language import norm_stack
from tests.support.oracles import runtime_tensors, snr_db


@pytest.fixture
def stack(tmp_path):
    return norm_stack(tmp_path)


def test_thirty_overflowing_norms_are_one_cause(cli, stack):
    model, inputs = stack
    result = cli("diagnose", model, "-i", inputs, "--fix", "fixed.onnx", "--json")
    found, (cause,) = result.json, result.json["causes"]
    assert (cause["kind"], cause["repeats"]) == ("overflow", "the squares in 30 norms")
    assert cause["repeated_in"] == [f"/layers.{n}/Pow" for n in range(1, 30)]
    assert found["experiments"] <= 15
    assert "It is degraded" in result.err
    assert "/layers.0/" in result.err
    exact, fixed = (
        runtime_tensors(onnx.load(x), dict(np.load(inputs))) for x in (model, "fixed.onnx")
    )
    assert snr_db(exact["y"], fixed["y"]) > 40


def test_the_printed_fix_is_short_and_works(cli, stack):
    model, inputs = stack
    out = cli("diagnose", model, "-i", inputs).out
    flags = [line.strip(" \\") for line in out.splitlines() if "--keep-fp32" in line]
    assert 0 < len(flags) <= 5
    assert "the squares in 30 norms" in out
    assert cli("diagnose", model, "-i", inputs, *shlex.split(" ".join(flags))).code == 0


def test_a_time_limit_gives_the_best_fix_so_far(stack):
    found = tensortap.diagnose(*stack, time_limit=0).to_dict()
    assert (found["verdict"], found["stopped"], found["minimal"]) == ("degraded", True, False)
    assert found["experiments"] == 1
    assert found["outputs_after"][0]["ok"]
    assert found["causes"][0]["kind"] == "overflow"


def test_ctrl_c_does_too_and_the_fix_is_written(cli, stack, monkeypatch):
    run, calls = ErrorProfile.outputs_with, []

    def interrupted_once(profile, numerics):
        calls.append(numerics)
        if len(calls) == 1:
            raise KeyboardInterrupt
        return run(profile, numerics)

    monkeypatch.setattr(ErrorProfile, "outputs_with", interrupted_once)
    found = cli("diagnose", stack[0], "-i", stack[1], "--fix", "fixed.onnx", "--json").json
    assert (found["stopped"], found["fix"]["verdict"]) == (True, "ok")


def test_keep_takes_globs_operators_and_files(cli, stack):
    def kept(*patterns):
        flags = (f"--keep-fp32={pattern}" for pattern in patterns)
        return cli("profile", stack[0], "--precision", "fp16", *flags, "--json")

    squares = [f"/layers.{n}/Pow" for n in range(30)]
    assert kept("op:pow").json["keep_fp32"] == kept("*/Pow").json["keep_fp32"] == squares
    Path("keep.txt").write_bytes(b"\xef\xbb\xbf/layers.[01]/Pow \r\n\r\nsquare2\r\n")
    assert kept("@keep.txt").json["keep_fp32"] == squares[:3]
    kept("op:Pwo").assert_refused("no layer 'op:Pwo'")
    kept("/blocks.*").assert_refused("no layer '/blocks.*'")
    kept("@none.txt").assert_refused("none.txt cannot be read")
    Path("keep.txt").write_text("op:Pow", "utf-16")
    kept("@keep.txt").assert_refused("keep.txt", "UTF-8")


def test_an_exact_name_wins_and_any_list_is_shortened_without_loss(stack):
    model = onnx.load(stack[0])
    model.graph.node[0].name, model.graph.node[1].name = "*", "[a]"
    onnx.save(model, stack[0])
    loaded = Model(stack[0], "host")
    names, layers = loaded.layer_names(), np.array([layer.name for layer in loaded.graph.layers])
    assert names.resolve(["*"]) == {"*"}
    later = [f"/layers.{n}/{op}" for n in range(11, 30) for op in ("Sqrt", "Div")]
    assert len(names.shortened(later)) <= 4
    random = np.random.default_rng(0)
    for kept in (
        later,
        *(layers[random.random(len(layers)) < p].tolist() for p in (0.1, 0.5, 0.95)),
    ):
        assert names.resolve(names.shortened(kept)) == set(kept)
