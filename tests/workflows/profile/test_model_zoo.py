"""Speech, quantized and classic models run on our own kernels, and agree with ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tensortap.workflows.operators import list_ops
from tests.support.models import every_tensor, plan_of
from tests.support.oracles import layer_by_layer, runtime_tensors, session, snr_db
from tests.support.outside import real_inputs, real_model

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
CLASSICS = (
    *("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50"),
    *("shufflenet", "squeezenet", "vgg19", "zfnet512"),
)


def native_tensors(model, feeds):
    plan = plan_of(model, feeds)
    assert all(binding.native for binding in plan.bindings.values())
    return every_tensor(plan, feeds)


def assert_agree(ours, theirs, name):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
    if ours.dtype.kind != "f":
        np.testing.assert_array_equal(ours, theirs, name)
    elif not np.array_equal(ours, theirs):
        assert snr_db(theirs, ours) >= 70, name


def test_voice_detector_with_an_lstm():
    model, feeds = onnx.load(real_model("vad")), real_inputs("vad")
    ours = native_tensors(model, feeds)
    for name, theirs in runtime_tensors(model, feeds).items():
        assert_agree(ours[name], theirs, name)


@pytest.mark.parametrize(("rate", "samples"), [(16_000, 576), (8_000, 288)])
def test_voice_detector_with_branches(rate, samples):
    model, speech = onnx.load(real_model("vad_if")), real_inputs("vad")["input"][:, :samples]
    feeds = {"input": speech, "state": np.zeros((2, len(speech), 128), "f4"), "sr": np.array(rate)}
    ours = native_tensors(model, feeds)
    for name, theirs in runtime_tensors(model, feeds).items():
        assert_agree(ours[name], theirs, name)
    assert all(operator.native for operator in list_ops(real_model("vad_if")).operators)


def test_quantized_minilm_layer_by_layer():
    model, feeds, expected = layer_by_layer(
        onnx.load(real_model("minilm_quantized")), real_inputs("minilm")
    )
    ours = native_tensors(model, feeds)
    for name, theirs in expected.items():
        assert_agree(ours[name], theirs, name)


@pytest.mark.parametrize("name", CLASSICS)
def test_classic_topology(name):
    model = onnx.load(LIGHT / f"light_{name}.onnx")
    (given,) = session(model, every_output=False).get_inputs()
    feeds = {given.name: np.random.default_rng(0).random(given.shape, np.float32)}
    ours, expected = native_tensors(model, feeds), runtime_tensors(model, feeds)
    for node in model.graph.node:
        result = node.output[0]  # not Dropout's mask, which these opsets leave undefined
        if node.op_type == "Softmax":
            # Constant weights make the scores huge and alike, so that their last bits decide.
            scores = ours[node.input[0]].astype(np.float64)
            weights = np.exp(scores - scores.max())
            expected[result] = (weights / weights.sum()).astype(np.float32)
        assert_agree(ours[result], expected[result], result)
