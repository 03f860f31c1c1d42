"""Each translation against what real Paddle computed; `recorded/record.py` made the data."""

import numpy as np
import onnx
import pytest

from tensortap import Profiler, UserError
from tensortap.ops.kernels import sequence
from tensortap.pipeline.export.writer import write_onnx
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.groups import Emulation
from tests.support.models import every_tensor, normal
from tests.support.oracles import assert_same, session
from tests.support.paddle import op, plan_of, recorded_cases, write_model

CASES = [(major, case) for major in (2, 3) for case in recorded_cases(major)]


@pytest.mark.parametrize(("major", "case"), CASES)
def test_matches_paddle(recorded, major, case):
    data = dict(np.load(recorded[major] / case / "data.npz"))
    plan, feeds = plan_of(recorded[major] / case, data, blocks=2)
    numerics = Model(recorded[major] / case, "host").numerics(Emulation())
    tensors = every_tensor(plan, feeds, numerics)
    assert f"out{len(plan.graph.outputs)}" not in data
    for number, name in enumerate(plan.graph.outputs):
        assert_same(tensors[name], data[f"out{number}"], name)


def result_of(model, inputs, **options):
    return Profiler(model, **options).run(inputs).tensor("y")


@pytest.mark.parametrize("rank", range(1, 8))
@pytest.mark.parametrize("reduction", ["mean", "sum", "max", "min", "prod"])
def test_reduce_mean_and_its_family_take_any_rank(tmp_path, reduction, rank):
    x = normal(*(3, 2, 4, 2, 1, 3, 2)[:rank])
    for dim, keep in (([-1], False), (sorted({0, rank // 2}), True)):
        expected = getattr(np, reduction)(x, tuple(dim), keepdims=keep)
        ops = [op(f"reduce_{reduction}", "X=x", "Out=y", dim=dim, keep_dim=keep)]
        model = write_model(tmp_path, ops, {"x": x}, shapes={"y": expected.shape})
        assert_same(result_of(model, {"x": x}, blocks=3), np.asarray(expected))


@pytest.mark.parametrize("blocks", [1, 7])
def test_elementwise_mul_of_31535_4_64_by_1_4_64(tmp_path, blocks):
    x, w = normal(31535, 4, 64), normal(1, 4, 64)
    ops = [op("elementwise_mul", "X=x Y=w", "Out=y", axis=-1)]
    model = write_model(tmp_path, ops, {"x": x[:1]}, {"w": w}, {"x": (-1, 4, 64)})
    np.testing.assert_array_equal(result_of(model, {"x": x}, blocks=blocks), x * w)


X = normal(2, 1, 3, 4)
TOO_OLD_TO_RECORD = {
    "pad2d": (
        op("pad2d", "X=x", "Out=y", paddings=[1, 0, 2, 1], mode="edge"),
        np.pad(X, [(0, 0), (0, 0), (1, 0), (2, 1)], "edge"),
    ),
    "pad2d_nhwc": (
        op("pad2d", "X=x", "Out=y", paddings=[1, 0, 2, 1], pad_value=2.0, data_format="NHWC"),
        np.pad(X, [(0, 0), (1, 0), (2, 1), (0, 0)], constant_values=2),
    ),
    "squeeze": (op("squeeze", "X=x", "Out=y", axes=[1]), X[:, 0]),
    "unsqueeze": (op("unsqueeze", "X=x", "Out=y", axes=[2]), X[:, :, None]),
    "flatten": (op("flatten", "X=x", "Out=y", axis=3), X.reshape(6, 4)),
    "relu6": (op("relu6", "X=x", "Out=y", threshold=0.5), X.clip(0, 0.5)),
    "swish": (op("swish", "X=x", "Out=y", beta=2.0), X / (1 + np.exp(-2 * X))),
    "hard_swish": (
        op("hard_swish", "X=x", "Out=y", threshold=1.0, scale=4.0, offset=0.5),
        X * (X + 0.5).clip(0, 1) / 4,
    ),
    "reduce_all_axes": (op("reduce_max", "X=x", "Out=y", reduce_all=True), X.max().reshape(1)),
}


@pytest.mark.parametrize("case", TOO_OLD_TO_RECORD)
def test_ops_that_paddle_has_since_dropped_match_numpy(tmp_path, case):
    entry, expected = TOO_OLD_TO_RECORD[case]
    model = write_model(tmp_path, [entry], {"x": X}, shapes={"y": expected.shape})
    assert_same(result_of(model, {"x": X}), expected)


def test_the_first_versions_of_one_hot_and_expand_as(tmp_path):
    ids = np.array([[2], [0]])
    model = write_model(tmp_path, [op("one_hot", "X=x", "Out=y", depth=3)], {"x": ids})
    assert result_of(model, {"x": ids}).tolist() == [[0, 0, 1], [1, 0, 0]]
    inputs = {"x": X, "like": normal(4, 2, 3, 4)}
    model = write_model(tmp_path, [op("expand_as", "X=x target_tensor=like", "Out=y")], inputs)
    assert_same(result_of(model, inputs), np.tile(X, (2, 2, 1, 1)))


def test_a_variable_written_several_times_has_a_row_for_each_write(recorded):
    run = Profiler(recorded[2] / "overwritten").run()
    rows = [(row["op"], row["name"]) for row in run.to_dict()["tensors"] if row["op"] != "scale"]
    assert rows == [("relu", "relu_0.tmp_0@1"), ("tanh", "relu_0.tmp_0@2"), ("exp", "relu_0.tmp_0")]


def test_an_input_may_be_overwritten(tmp_path):
    ops = [op("relu", "X=x", "Out=x"), op("exp", "X=x", "Out=y")]
    assert_same(result_of(write_model(tmp_path, ops, {"x": X}), {"x": X}), np.exp(X.clip(0)))


def test_attributes_are_not_rounded(tmp_path):
    x = np.float32([2**-10])
    model = write_model(tmp_path, [op("scale", "X=x", "Out=y", scale=2.0**20)], {"x": x})
    assert result_of(model, {"x": x}, precision="fp16") == 2**10


def test_a_half_precision_model(tmp_path):
    x, w = X.astype(np.float16), normal(4).astype(np.float16)
    ops = [op("elementwise_add", "X=x Y=w", "Out=a"), op("relu6", "X=a", "Out=y")]
    model = write_model(tmp_path, ops, {"x": x}, {"w": w})
    np.testing.assert_array_equal(result_of(model, {"x": x}), (x + w).clip(0, 6))


@pytest.mark.parametrize(("major", "case"), CASES)
def test_written_as_onnx_it_matches_paddle_in_onnx_runtime(recorded, major, case, tmp_path):
    data = dict(np.load(recorded[major] / case / "data.npz"))
    plan, feeds = plan_of(recorded[major] / case, data)
    if plan.graph.grids or any(node.domain == sequence.DOMAIN for _, node in plan.graph.nodes()):
        with pytest.raises(UserError, match=r"no sequence ops|already quantized"):
            write_onnx(plan.graph, Numerics(), tmp_path / "model.onnx")
        return
    for precision in ("fp16", "fp32"):
        write_onnx(plan.graph, Numerics.named(precision), tmp_path / "model.onnx")
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    runtime = session(tmp_path / "model.onnx", every_output=False)
    results = runtime.run(None, {x.name: feeds[x.name] for x in runtime.get_inputs()})
    for number, result in enumerate(results):
        assert_same(result, data[f"out{number}"], plan.graph.outputs[number])
