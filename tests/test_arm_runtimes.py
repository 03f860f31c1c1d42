"""The real runtimes work as an oracle: they compute the model, and they do it in fp16."""

import numpy as np
import pytest

from tests.support.arm import RUNTIMES, run_on
from tests.support.models import build, node, normal
from tests.support.oracles import runtime_tensors, snr_db

pytestmark = pytest.mark.arm


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_small_model_is_near_float32_and_sums_in_fp16(runtime):
    nodes = [
        node("Conv", "x spatial bias", "features", kernel_shape=[3, 3], strides=[2, 2]),
        node("Relu", "features", "active"),
        node("Conv", "active pointwise", "y", kernel_shape=[1, 1]),
    ]
    weights = {
        "spatial": normal(64, 32, 3, 3) / 16,
        "bias": normal(64),
        "pointwise": normal(16, 64, 1, 1) / 8,
    }
    feeds = {"x": normal(1, 32, 17, 17)}
    model = build(nodes, feeds, weights)
    y = run_on(runtime, model, feeds)["y"]
    np.testing.assert_array_equal(y, y.astype(np.float16))
    # With fp16 storage and float32 sums, it would be over 65 dB.
    assert 45 < snr_db(runtime_tensors(model, feeds)["y"], y) < 60
