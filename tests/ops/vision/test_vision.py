"""The vision operators as nodes of a model, against plain Python and NumPy."""

import math
import operator
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from tensortap import UserError
from tensortap.ops.kernels.tiles import copy_in_tiles
from tensortap.ops.vision.operators import DOMAIN, VISION_OPS
from tests.support.models import build, every_tensor, node, plan_of, saved


def pixels(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng([seed, *shape]).integers(256, size=shape).astype(dtype)


def model_of(nodes, feeds):
    model = build(nodes, feeds)
    model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    return model


def run(op, *inputs, outputs=1, **attributes):
    """The node's outputs, which must be the same whole and in blocks."""
    feeds = {f"in{at}": x for at, x in enumerate(inputs)}
    names = [f"out{at}" for at in range(outputs)]
    model = model_of([node(op, list(feeds), names, domain=DOMAIN, **attributes)], feeds)
    results = []
    for blocks in (1, 3, 16):
        plan = plan_of(model, feeds, blocks=blocks)
        tensors = every_tensor(plan, feeds)
        writes = plan.stages[-1][0].steps[-1].writes
        results.append([tensors[write.name].astype(write.dtype) for write in writes])
        np.testing.assert_array_equal(results[-1], results[0], strict=True)
    return results[0] if outputs > 1 else results[0][0]


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def ratio(a, b):
    return a / b if b else math.inf * a


# What each operator means for real numbers.
MEANINGS = {
    "Abs": (abs, {}),
    "AbsDiff": (lambda a, b: abs(a - b), {}),
    "Add": (operator.add, {}),
    "AddWeighted": (lambda a, b: a * 1.5 - b / 4 + 3, {"alpha": 1.5, "beta": -0.25, "gamma": 3}),
    "Clip": (lambda x: min(max(x, 20.5), 300), {"min": 20.5, "max": 300.0}),
    "Compare": (lambda a, b: 255 * (a >= b), {"operation": "ge"}),
    "Divide": (lambda a, b: ratio(a * 2, b), {"scale": 2.0}),
    "Exp": (math.exp, {}),
    "Log": (lambda x: math.log(x) if x else -math.inf, {}),
    "Max": (lambda a, b: max(a, b), {}),
    "Min": (lambda a, b: min(a, b), {}),
    "Multiply": (lambda a, b: a * b / 8, {"scale": 0.125}),
    "Pow": (lambda a, b: a**b if a < 2 or b < 128 else math.inf, {}),
    "Rescale": (lambda x: x * 2.5 - 100, {"scale": 2.5, "bias": -100.0}),
    "ScaleAdd": (lambda a, b: a * 0.75 + b, {"scale": 0.75}),
    "Sqr": (lambda x: x * x, {}),
    "Sqrt": (math.sqrt, {}),
    "Subtract": (operator.sub, {}),
    "ThresholdBinary": (lambda x: 300 * (x > 20), {"thresh": 20.0, "maxVal": 300.0}),
}
EVERY_PAIR = np.indices((256, 256), np.uint8)


def meant(op, inputs):
    with np.errstate(all="ignore"):
        return np.vectorize(MEANINGS[op][0], [float])(*(x.astype(object) for x in inputs))


@pytest.mark.parametrize("op", MEANINGS)
def test_every_pair_of_bytes_wraps_or_saturates(op):
    inputs = EVERY_PAIR[: VISION_OPS[op].inputs]
    exact = meant(op, inputs)
    expected = exact % 256 if op in ("Add", "Subtract") else np.nan_to_num(exact).clip(0, 255)
    same(run(op, *inputs, **MEANINGS[op][1]), expected.astype(np.uint8))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("op", MEANINGS)
def test_floats_neither_wrap_nor_saturate(op, dtype):
    inputs = [pixels(2, 3, 8, 8, dtype=dtype, seed=k) / 8 for k in range(VISION_OPS[op].inputs)]
    with np.errstate(over="ignore"):
        expected = meant(op, inputs).astype(dtype)
    actual = run(op, *inputs, **MEANINGS[op][1])
    np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("word", ["And", "Or", "Xor"])
def test_bitwise(word):
    same(run(f"Bitwise{word}", *EVERY_PAIR), getattr(operator, f"__{word.lower()}__")(*EVERY_PAIR))


@pytest.mark.parametrize("operation", ["eq", "ne", "lt", "gt", "le", "ge"])
def test_comparisons(operation):
    expected = getattr(operator, operation)(*EVERY_PAIR) * np.uint8(255)
    same(run("Compare", *EVERY_PAIR, operation=operation), expected)


def test_mixed_types_give_the_wider():
    byte, half = np.array([200], np.uint8), np.array([2.5], np.float16)
    same(run("Multiply", byte, half, scale=2.0), np.array([1000], np.float16))
    same(run("Divide", half.astype(np.float32), byte), np.array([0.0125], np.float32))


@pytest.mark.parametrize(
    ("values", "source", "target", "expected"),
    [
        ([-1.9, 2.9, 300, math.nan, -math.inf], "f4", "int8", [-1, 2, 127, 0, -128]),
        ([65504, -3, 7.5], "f2", "uint32", [65504, 0, 7]),
        ([2.0**31, 2.0**31 - 128], "f4", "int32", [2**31 - 1, 2**31 - 128]),
        ([2.0**64, -1.0], "f8", "uint64", [2**64 - 1, 0]),
        ([2**63 - 2, -5], "i8", "uint64", [2**63 - 2, 0]),
        ([2**64 - 1, 2**63 - 2], "u8", "int64", [2**63 - 1, 2**63 - 2]),
        ([-3, 300, 32767], "i2", "uint8", [0, 255, 255]),
        ([0, 7], "u1", "bool", [False, True]),
        ([1e6, 0.1], "f8", "float16", [math.inf, 0.1]),
    ],
)
def test_conversions_truncate_and_saturate(values, source, target, expected):
    same(run("ConvertTo", np.array(values, source), dtype=target), np.array(expected, target))


@pytest.mark.parametrize("angle", [90, 180, 270])
@pytest.mark.parametrize("shape", [(5, 4), (2, 9, 3), (33, 17, 4), (1, 1, 3)])
def test_rotate_is_clockwise(shape, angle):
    x = pixels(*shape)
    same(run("Rotate", x, angle=angle), np.rot90(x, angle // 90, axes=(1, 0)))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_operators_that_move_pixels(dtype):
    x, narrow = pixels(2, 5, 4, 3, dtype=dtype), pixels(2, 5, 1, 3, dtype=dtype)
    same(run("Split", x, outputs=3), [x[..., [c]] for c in range(3)])
    same(run("Merge", x[..., :1], x[..., 1:]), x)
    same(run("Hstack", x, narrow, x), np.concatenate([x, narrow, x], 2))
    same(run("Hstack", x[0], narrow[0]), np.hstack([x[0], narrow[0]]))
    same(run("Vstack", x[0, ..., 0], x[1, :2, :, 0]), np.vstack([x[0, ..., 0], x[1, :2, :, 0]]))
    same(run("Vstack", x, x[:, :2]), np.concatenate([x, x[:, :2]], 1))
    same(run("Tile", x[0], repeats=[4, 1, 2]), np.tile(x[0], (4, 1, 2)))
    same(run("Tile", x[:1], repeats=[1, 7, 3, 1]), np.tile(x[:1], (1, 7, 3, 1)))
    same(run("Transpose", x), x.T)
    same(run("Transpose", x, axes=[0, 3, 1, 2]), x.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("operation", ["sum", "mean", "max", "min"])
def test_reduce(operation):
    x = pixels(2, 3, 4, 3)
    by_height = getattr(np, operation)(x, 1)
    same(run("Reduce", x, operation=operation, over="height"), by_height.clip(0, 255).astype("u1"))
    by_width = getattr(np, operation)(x[0], 1).astype("f4")
    same(run("Reduce", x[0].astype("f4"), operation=operation, over="width"), by_width)


@pytest.mark.parametrize("descending", [0, 1])
def test_sort_keeps_the_order_of_ties(descending):
    x = pixels(6, 9) // 64
    order = [sorted(range(9), key=row.__getitem__, reverse=bool(descending)) for row in x]
    same(run("SortIdx", x, descending=descending), np.array(order, np.int32))
    same(run("Sort", x, axis=0, descending=descending), np.sort(x, 0)[:: -1 if descending else 1])


IMAGE = pixels(4, 5, 3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "reason"),
    [
        ("Add", [IMAGE], {}, "two inputs, not 1"),
        ("Add", [IMAGE, IMAGE[:1]], {}, "nothing is broadcast"),
        ("Multiply", [IMAGE, IMAGE.astype("f4")], {}, "unless the attribute scale"),
        ("BitwiseOr", [IMAGE.astype("f4")] * 2, {}, "uint8, not float32"),
        ("Rotate", [IMAGE[None]], {}, "rank 2 or 3, not 4"),
        ("Rotate", [IMAGE], {"angle": 45}, "90, 180 or 270"),
        ("Rotate", [IMAGE], {"angle": "90"}, "90, 180 or 270"),
        ("Clip", [IMAGE], {"min": 2.0, "max": 1.0}, "above max"),
        ("Compare", [IMAGE, IMAGE], {}, "needs the attribute operation"),
        ("Merge", [IMAGE, IMAGE], {}, "3 or 4 channels in all, not 6"),
        ("Split", [IMAGE], {}, "each of 3 channels, not 1"),
        ("Hstack", [IMAGE, IMAGE[1:]], {}, "only on the width axis"),
        ("Tile", [IMAGE], {"repeats": [2, 2]}, "each of the 3 axes"),
        ("Transpose", [IMAGE], {"axes": [0, 0, 1]}, "0 to 2 once"),
        ("ConvertTo", [IMAGE], {"dtype": "uint8"}, "already uint8"),
    ],
)
def test_refusals_name_the_cause(op, inputs, attributes, reason):
    with pytest.raises(UserError, match=reason):
        run(op, *inputs, **attributes)


def test_a_model_may_mix_vision_and_standard_nodes(cli, tmp_path):
    nodes = [
        node("Rotate", "x", "turned", domain=DOMAIN, angle=270),
        node("ConvertTo", "turned", "real", domain=DOMAIN, dtype="float"),
        node("Neg", "real", "y"),
    ]
    np.save("x.npy", IMAGE)
    model = saved(model_of(nodes, {"x": IMAGE}), tmp_path)
    turned, _, y = cli("profile", model, "-i", "x.npy", "--blocks", 3, "--json").json["tensors"]
    assert (turned["shape"], turned["blocks"], turned["native"]) == ([5, 4, 3], 3, True)
    assert y["mean"] == pytest.approx(-IMAGE.mean())


@given(st.data(), st.lists(st.sampled_from([1, 3, 4, 9, 20, 140]), min_size=1, max_size=4))
def test_any_view_is_copied_exactly(data, shape):
    shape = [min(n, 9) if at > 1 else n for at, n in enumerate(shape)]
    x = pixels(*shape, dtype=data.draw(st.sampled_from([np.uint8, np.float32])))
    steps = [data.draw(st.sampled_from([1, 1, -1, 2])) for _ in shape]
    view = x[tuple(slice(None, None, step) for step in steps)]
    view = view.transpose(data.draw(st.permutations(range(x.ndim))))
    with mock.patch("tensortap.ops.kernels.tiles._MIN_VALUES", 0):
        copied = copy_in_tiles(view)
    assert copied.flags.c_contiguous
    same(copied, view)


@pytest.mark.parametrize(
    ("dtype", "channels"), [("u1", 3), ("u1", 4), ("f2", 1), ("f4", 3), ("i8", 1)]
)
def test_pixels_move_whole_across_tiles(dtype, channels):
    x = pixels(250, 270, channels, dtype=dtype) // 128  # zero bytes must not end a pixel early
    for turns in (1, 2, 3):
        same(copy_in_tiles(np.rot90(x, turns)), np.rot90(x, turns))
