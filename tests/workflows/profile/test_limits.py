import itertools
import random

import numpy as np
import pytest

from tensortap import Profiler, UserError
from tests.pipeline.runtime.test_flow import looping
from tests.support.commands import peak_bytes
from tests.support.models import build, ints, node, normal, saved


def chain(length, dims, op="Relu"):
    names = ["x", *(f"t{at}" for at in range(length))]
    return [node(op, [a], [b]) for a, b in itertools.pairwise(names)], {"x": dims}


def test_a_limit_is_met_with_more_blocks(cli, tmp_path):
    nodes, inputs = chain(3, [64, 16_384])
    model = saved(
        build([*nodes, node("ReduceMax", "t2 last", "y")], inputs, {"last": ints(1)}), tmp_path
    )
    free, bounded = (
        cli("profile", model, "--threads", 2, "--json", *limit).json["tensors"]
        for limit in ([], ["--memory-limit", "3MB"])
    )
    assert (free[0]["blocks"], bounded[0]["blocks"]) == (2, 8)
    assert bounded[-1]["mean"] == free[-1]["mean"]


def test_a_plan_that_cannot_fit_is_refused_with_its_layer_and_bytes(cli, tmp_path):
    nodes = [node("Expand", "x shape", "wide", name="grow"), node("Softmax", "wide", "y", axis=0)]
    model = saved(build(nodes, {"x": [1]}, {"shape": ints(10**7, 10**7)}), tmp_path)
    cli("profile", model, "-o", "run").assert_refused(
        "layer '", ",000,000,000 bytes", "machine has"
    )
    cli("profile", "example:segmenter", "--memory-limit", "1MB").assert_refused("--memory-limit is")
    cli("profile", "example:segmenter", "--memory-limit", "lots").assert_refused("500MB")
    assert not (tmp_path / "run").exists()


def test_200_layers_on_a_16_mb_tensor_fit_in_1_gb(tmp_path):
    model = saved(build(*chain(200, [1, 16, 512, 512])), tmp_path)
    assert peak_bytes("profile", model, "--memory-limit", "1GB") < 1e9


def convolving():
    nodes = [
        node("Conv", "x w b", "a", pads=[1] * 4, strides=[1, 2], group=2),
        node("MaxPool", "a", "c", kernel_shape=[2, 2]),
        node("Resize", "c _ scales", "d"),
        node("Reshape", "d shape", "y"),
    ]
    weights = {"w": normal(2, 1, 2, 2), "b": normal(2), "shape": ints(0, -1)}
    return build(nodes, {"x": [1, 2, 5, 5]}, weights | {"scales": np.float32([1, 1, 2, 2])})


@pytest.mark.parametrize("model", [convolving(), looping()], ids=["conv", "loop"])
def test_a_damaged_model_gives_a_result_or_a_message(tmp_path, model):
    content, draw, outcomes = model.SerializeToString(), random.Random(0), set()
    for _ in range(600):
        damaged = bytearray(content)
        for _ in range(draw.randint(1, 2)):
            at = draw.randrange(len(content))
            damaged[at] = draw.choice([0, 1, 2, 127, damaged[at] ^ 1, draw.randrange(256)])
        (tmp_path / "model.onnx").write_bytes(damaged)
        try:
            Profiler(tmp_path / "model.onnx", memory_limit="50MB", blocks=2).run().to_dict()
            outcomes.add("result")
        except UserError:
            outcomes.add("message")
    assert outcomes == {"result", "message"}
