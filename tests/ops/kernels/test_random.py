"""Random operators follow their distributions, and give the same bits every time."""

import numpy as np
import pytest

from tests.support.models import build, every_tensor, node, normal, plan_of
from tests.support.oracles import check_op

X = np.full((100, 200), 0.25, np.float32)


def draw(op, x=X, weights=None, **attributes):
    """Two nodes of the same kind, run whole and in blocks."""
    inputs = ["x", *(weights or {})] if "shape" not in attributes else []
    model = build([node(op, inputs, name, **attributes) for name in "ab"], {"x": x}, weights, "ab")
    whole, blocked = (every_tensor(plan_of(model, {"x": x}, n), {"x": x}) for n in (1, 3))
    np.testing.assert_equal(whole, blocked)
    return whole["a"], whole["b"]


@pytest.mark.parametrize(
    ("op", "attributes", "mean", "std"),
    [
        ("RandomUniform", {"shape": X.shape, "low": 2.0, "high": 4.0}, 3, 3**-0.5),
        ("RandomUniformLike", {}, 0.5, 12**-0.5),
        ("RandomNormal", {"shape": X.shape, "mean": 1.0, "scale": 2.0}, 1, 2),
        ("RandomNormalLike", {}, 0, 1),
        ("Bernoulli", {}, 0.25, 3**0.5 / 4),
        ("Dropout", {"weights": {"ratio": np.float32(0.2), "on": np.True_}}, 0.25, 0.125),
    ],
)
def test_distribution(op, attributes, mean, std):
    a, b = draw(op, **attributes)
    assert (a.shape, a.dtype) == (X.shape, X.dtype)
    assert (a.mean(), a.std()) == pytest.approx((mean, std), abs=0.03 * std)
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.03


def test_the_seed_decides():
    draws = [draw("RandomNormalLike", seed=seed) for seed in (1.0, 1.5, -1.0)]
    assert all((a == b).all() for a, b in draws)
    assert len({a.tobytes() for a, _ in draws}) == 3


def test_multinomial():
    shares = np.array([[0.1, 0.6, 0.3], [0.5, 1e-30, 0.5]], np.float32)
    classes, _ = draw("Multinomial", np.log(shares) + 7, sample_size=20_000)
    np.testing.assert_allclose([np.bincount(row) / row.size for row in classes], shares, atol=0.01)


def test_dropout_in_inference_changes_nothing():
    check_op("Dropout", normal(4, 5), np.float32(0.3), outputs=2, splits=True)
    check_op("Dropout", normal(4, 5), ratio=0.3, opset=7, splits=True)
