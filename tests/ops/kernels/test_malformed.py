"""Nodes that pass ONNX's inference and cannot be computed are refused, however they are split."""

import numpy as np
import pytest

from tensortap.pipeline.errors import UserError
from tests.support.models import build, every_tensor, node, normal, plan_of

X = normal(4, 6, 5)


@pytest.mark.parametrize("blocks", [1, 9])
@pytest.mark.parametrize(
    ("op", "others", "attributes"),
    [
        ("LpNormalization", [], {"axis": 5}),
        ("GatherElements", [np.zeros((4, 6, 2), np.int64)], {"axis": -7}),
        ("InstanceNormalization", [normal(6), normal()], {}),
        ("QuantizeLinear", [normal(5)], {"axis": 1}),
        ("ReduceSum", [np.array([1])], {"keepdims": 5}),
    ],
)
def test_refused(op, others, attributes, blocks):
    weights = {f"w{at}": x for at, x in enumerate(others)}
    model = build([node(op, ["x", *weights], "y", **attributes)], {"x": X}, weights)
    with pytest.raises(UserError, match="Layer 'y'"):
        every_tensor(plan_of(model, {"x": X}, blocks), {"x": X})
