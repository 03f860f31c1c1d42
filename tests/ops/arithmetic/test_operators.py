"""Every form of an operator, on every target: close to ONNX Runtime, and the same in any blocks."""

import numpy as np
import pytest

from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.targets.table import find_target
from tests.support.models import build, every_tensor, node, normal, plan_of, unchained
from tests.support.oracles import runtime_tensors, snr_db

FORMS = [
    ("Conv", [(2, 6, 9), (4, 3, 3), (4,)], {"group": 2, "dilations": [2], "pads": [3, 1]}),
    ("Conv", [(2, 3, 9, 8), (7, 3, 3, 2)], {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    ("Conv", [(1, 4, 5, 6, 7), (8, 1, 2, 3, 1), (8,)], {"group": 4, "strides": [1, 2, 2]}),
    ("Conv", [(2, 16, 19, 15), (17, 16, 3, 3), (17,)], {"pads": [1, 0, 2, 1]}),
    ("Conv", [(1, 16, 5, 4), (130, 16, 3, 3)], {"pads": [1] * 4}),
    ("Conv", [(1, 3, 5, 4), (130, 3, 3, 3)], {}),
    ("Conv", [(1, 32, 12, 12), (32, 32, 5, 5), (32,)], {"pads": [2] * 4}),
    ("Conv", [(3, 1300, 4, 4), (5, 1300, 1, 1), (5,)], {}),
    ("Conv", [(3, 5, 1, 1), (5, 5, 1, 1), (5,)], {}),
    ("ConvTranspose", [(2, 4, 5, 3), (4, 3, 2, 2), (3,)], {"strides": [2, 2]}),
    (
        "ConvTranspose",
        [(1, 4, 5), (4, 3, 3)],
        {"group": 2, "strides": [2], "pads": [1, 0], "output_padding": [1]},
    ),
    ("MatMul", [(2, 1, 5, 9), (3, 9, 4)], {}),
    ("MatMul", [(2, 5, 9), (9, 70)], {}),
    ("MatMul", [(9,), (2, 9, 4)], {}),
    ("MatMul", [(2, 5, 9), (9,)], {}),
    ("MatMul", [(9,), (9,)], {}),
    ("Gemm", [(9, 5), (4, 9), (4,)], {"transA": 1, "transB": 1}),
    ("Gemm", [(5, 9), (9, 4), (5, 1)], {"alpha": 0.5, "beta": 2.0}),
    ("Gemm", [(5, 9), (9, 4), ()], {}),
    ("GlobalAveragePool", [(2, 3, 7, 11)], {}),
    ("GlobalAveragePool", [(2, 3, 5)], {}),
    ("AveragePool", [(2, 3, 8, 7)], {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
    ("AveragePool", [(2, 3, 8)], {"kernel_shape": [3], "pads": [1, 1], "count_include_pad": 1}),
    ("AveragePool", [(2, 3, 4, 4)], {"kernel_shape": [4, 4]}),
    ("Softmax", [(3, 20, 4)], {"axis": 1}),
    ("HardSwish", [(3, 20)], {}),
]


@pytest.mark.parametrize(("op", "shapes", "attributes"), FORMS, ids=[form[0] for form in FORMS])
def test_a_form(op, shapes, attributes):
    feeds = {f"x{n}": np.asarray(normal(*shape, seed=n)) for n, shape in enumerate(shapes)}
    model = build([node(op, [*feeds], "y", **attributes)], feeds)
    expected, plans = runtime_tensors(model, feeds)["y"], [plan_of(model, feeds, n) for n in (1, 7)]
    for target in ("arm", "opencl", "mnn", "ncnn", "ort-arm"):
        numerics = Numerics.named("fp16").computing(find_target(target).arithmetic)
        whole, cut = (every_tensor(plan, feeds, numerics)["y"] for plan in plans)
        assert (whole.shape, snr_db(expected, whole) > 33) == (expected.shape, True), target
        np.testing.assert_array_equal(whole, cut, target)


def test_a_chain_gives_the_bits_of_its_steps():
    feeds, nodes = {"x": normal(4, 99) * 3}, [node("Relu", "x", "r"), node("HardSwish", "r", "y")]
    numerics = Numerics.named("fp16").computing(find_target("arm").arithmetic)
    plan = plan_of(build(nodes, feeds), feeds)
    chained, alone = (every_tensor(p, feeds, numerics)["y"] for p in (plan, unchained(plan)))
    np.testing.assert_array_equal(chained, alone)
    assert (chained != every_tensor(plan, feeds, Numerics.named("fp16"))["y"]).any()
