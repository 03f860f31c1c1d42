"""Real models, as ONNX Runtime's own tools rewrite them."""

import numpy as np
import onnx
import onnxruntime
import pytest

import tensortap
from tests.support.models import every_tensor, plan_of
from tests.support.oracles import layer_by_layer, runtime_tensors, snr_db
from tests.support.outside import real_inputs, real_model


def assert_agrees(path, feeds, *ops):
    listed = tensortap.list_ops(path).operators
    assert all(operator.native for operator in listed)
    assert {operator.op for operator in listed} >= set(ops)
    model = onnx.load(path)
    found = every_tensor(plan_of(model, feeds), feeds)
    for name, expected in runtime_tensors(model, feeds).items():
        assert np.allclose(found[name], expected, 0, 1e-6) or snr_db(expected, found[name]) > 70, (
            name
        )


def test_minilm_after_the_transformer_optimiser(tmp_path):
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.onnx_model_bert import BertOnnxModel

    model = BertOnnxModel(onnx.load(real_model("minilm")), 12, 384)
    model.optimize(FusionOptions("bert"))
    model.save_model_to_file(str(path := tmp_path / "fused.onnx"))
    assert_agrees(path, real_inputs("minilm"), "Attention", "SkipLayerNormalization", "BiasGelu")


@pytest.mark.parametrize("name", ["det4", "rec4"])
def test_the_ocr_pair_at_the_extended_level(tmp_path, name):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "extended.onnx")
    onnxruntime.InferenceSession(real_model(name), options)
    assert_agrees(path, real_inputs(name), "FusedConv")


def test_a_classifier_in_qoperator_form(tmp_path):
    from onnxruntime import quantization

    options, feeds = onnxruntime.SessionOptions(), real_inputs("cls")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "folded.onnx")
    onnxruntime.InferenceSession(real_model("cls"), options)

    class Reader(quantization.CalibrationDataReader):
        rest = iter([feeds])

        def get_next(self):
            return next(self.rest, None)

    types = dict.fromkeys(("activation_type", "weight_type"), quantization.QuantType.QUInt8)
    form, path = quantization.QuantFormat.QOperator, tmp_path / "int8.onnx"
    quantization.quantize_static(tmp_path / "folded.onnx", path, Reader(), form, **types)
    listed = tensortap.list_ops(path).operators
    assert {"QLinearAdd", "QLinearMul"} <= {operator.op for operator in listed if operator.native}
    assert all(operator.native for operator in listed)
    model, feeds, expected = layer_by_layer(onnx.load(path), feeds)
    found = every_tensor(plan_of(model, feeds), feeds)
    for name, values in expected.items():
        differences = np.abs(found[name].astype(float) - values)
        assert differences.max() <= (1 if values.dtype == np.uint8 else 1e-6), name
