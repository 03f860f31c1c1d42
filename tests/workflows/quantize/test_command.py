from pathlib import Path

import numpy as np
import onnx
import pytest

import tensortap
from tests.support.models import node, normal
from tests.support.oracles import snr_db
from tests.support.outside import paddle_model, real_model
from tests.support.quantizing import (
    QDQ,
    attention,
    dataset,
    detection_head,
    finished,
    images,
    mobile_net,
    optimised_ops,
    runtime_outputs,
    runtime_snr_db,
    scalar,
    sentences,
    weights,
)

SCHEMES = ("operands", "onnxruntime", "tensorrt", "tflite", "paddle-lite", "ascend")
MODELS = {"images": (mobile_net, images), "sentences": (attention, sentences)}


def quantized(folder, model, samples, **keywords):
    data = folder / "data" if (folder / "data").exists() else dataset(folder, samples)
    keywords = {"threads": 1, "overwrite": True} | keywords
    return tensortap.quantize(model, data, folder / "int8.onnx", **keywords).to_dict()


def held_out(result, samples):
    return [samples[int(Path(name).stem)] for name in result["held_out"]]


def chain(folder, widths=(32, 32, 32, 32), spoiled=1):
    """The result of one product is a small difference of large, nearly equal inputs."""
    constants = {f"w{n}": weights(32, width, seed=n) for n, width in enumerate(widths)}
    constants[f"w{spoiled - 1}"] = constants[f"w{spoiled - 1}"] + 8 * normal(32, 1)
    constants[f"w{spoiled}"] -= constants[f"w{spoiled}"].mean(0)
    nodes = [node("MatMul", f"t{n} w{n}", f"t{n + 1}", name=f"fc{n}") for n in range(len(widths))]
    return finished(folder, nodes, {"t0": [8, 32]}, constants)


def rows(count):
    return [{"t0": normal(8, 32, seed=n)} for n in range(count)]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("kind", MODELS)
def test_the_file_gives_in_onnx_runtime_what_was_reported(tmp_path, kind, scheme):
    build, make = MODELS[kind]
    model, samples = build(tmp_path), make(16)
    result = quantized(tmp_path, model, samples, scheme=scheme, min_int8=1)
    file, original = onnx.load(result["path"]), onnx.load(model)
    onnx.checker.check_model(file, full_check=True)
    assert (file.graph.input, file.graph.output) == (original.graph.input, original.graph.output)
    assert (result["scheme"], result["int8_share"]) == (scheme, 1)
    real = runtime_snr_db(model, result["path"], held_out(result, samples))
    assert result["outputs"][0]["snr_db"] == pytest.approx(real, abs=0.5)
    assert runtime_snr_db(model, result["path"], make(16, first=100)) > 20
    assert sum(layer["noise_share"] for layer in result["layers"]) == pytest.approx(1)


def test_a_step_is_kept_only_if_it_gains_and_the_gain_holds_on_new_inputs(tmp_path):
    model = attention(tmp_path)
    result = quantized(tmp_path, model, sentences(32), scheme="operands", min_int8=1)
    fold, *steps = result["steps"]
    levels = [fold["snr_db"], *(step["snr_db"] for step in steps if step["kept"])]
    assert levels == sorted(levels)
    assert all(step["snr_db"] <= levels[-1] for step in steps)
    assert "equalize channels" in [step["name"] for step in steps if step["kept"]]
    assert runtime_snr_db(model, result["path"], sentences(16, 100)) > result["plain_snr_db"] + 3


@pytest.mark.parametrize(
    "softmax",
    [
        [node("Softmax", "logits", "y")],
        [node("Exp", "logits", "e"), node("ReduceSum", "e axis", "s"), node("Div", "e s", "y")],
    ],
    ids=["one node", "written out"],
)
def test_a_sure_classifier_is_measured_by_its_logits(tmp_path, softmax):
    nodes = [node("MatMul", "t0 w", "scores"), node("Add", "scores lead", "logits"), *softmax]
    stored = {"w": weights(32, 3), "lead": scalar([25, 0, 0]), "axis": np.array([1])}
    model = finished(tmp_path, nodes, {"t0": [8, 32]}, stored)
    result = quantized(tmp_path, model, rows(16))
    assert result["plain_snr_db"] < 80 < result["outputs"][0]["snr_db"]


def test_onnx_runtime_runs_its_scheme_on_integer_kernels(tmp_path):
    ops = optimised_ops(
        quantized(tmp_path, mobile_net(tmp_path, 11), images(8), min_int8=1)["path"]
    )
    assert not ops["BatchNormalization"]
    assert (ops["QLinearConv"], ops["QGemm"], ops["Conv"] + ops["FusedConv"]) == (4, 1, 0)
    (other := tmp_path / "other").mkdir()
    ops = optimised_ops(quantized(other, attention(other), sentences(8), min_int8=1)["path"])
    assert ops["MatMulIntegerToFloat"] + ops["QLinearMatMul"] == 6


@pytest.mark.parametrize("scheme", ["tensorrt", "paddle-lite"])
def test_symmetric_schemes_have_no_zero_point_and_a_float_bias(tmp_path, scheme):
    file = QDQ(quantized(tmp_path, mobile_net(tmp_path), images(8), scheme=scheme)["path"])
    assert not any(file.grid("grouped", at)[1].any() for at in (0, 1))
    assert file.constants[file.layers["grouped"].input[2]].dtype == np.float32
    assert min(x.min() for x in file.constants.values() if x.dtype == np.int8) == -127


def test_ascend_has_one_scale_for_a_matrix_and_no_offset_between_two_inputs(tmp_path):
    result = quantized(tmp_path, attention(tmp_path), sentences(8), target="ascend310", min_int8=1)
    file = QDQ(result["path"])
    assert (result["scheme"], file.grid("q", 1)[0].shape) == ("ascend", ())
    assert file.grid("context", 0)[1] == file.grid("context", 1)[1] == 0
    assert any("fp16" in warning for warning in result["warnings"])


def test_tflite_has_int32_biases_one_scale_through_a_join_and_a_fixed_softmax(tmp_path):
    file = QDQ(
        quantized(tmp_path, mobile_net(tmp_path), images(8), scheme="tflite", min_int8=1)["path"]
    )
    (source, _), (filters, _), (bias, zero) = (file.grid("grouped", at) for at in range(3))
    assert zero.dtype == np.int32
    np.testing.assert_allclose(bias, source * filters, 1e-6)
    assert file.grid("Concat_14", 0) == file.grid("Concat_14", 1) == file.grid("mix", 0)
    (other := tmp_path / "other").mkdir()
    result = quantized(other, attention(other), sentences(8), scheme="tflite", min_int8=1)
    assert QDQ(result["path"]).grid("context", 0) == (1 / 256, -128)


@pytest.mark.parametrize("masked", [-3.4e38, -1e4])
def test_a_mask_is_not_quantized(tmp_path, masked):
    model = attention(tmp_path, masked)
    result = quantized(tmp_path, model, sentences(16), scheme="tflite", min_int8=1)
    assert "logits" in {tensor["name"] for tensor in result["spared"]}
    assert runtime_snr_db(model, result["path"], sentences(8, 100)) > 20


@pytest.mark.parametrize("scheme", ["tflite", "onnxruntime"])
def test_boxes_and_scores_never_share_a_scale(tmp_path, scheme):
    model = detection_head(tmp_path)
    result = quantized(tmp_path, model, images(16), scheme=scheme, min_int8=1)
    new = images(4, 100)
    exact, found = (runtime_outputs(x, new)[0].reshape(4, 7, -1) for x in (model, result["path"]))
    assert snr_db(exact[:, 4:], found[:, 4:]) > 30
    assert scheme != "tflite" or "joined" in {tensor["name"] for tensor in result["spared"]}


def test_only_the_layers_that_hurt_are_raised(tmp_path):
    model = chain(tmp_path)
    result = quantized(tmp_path, model, rows(16), min_int8=0.2, min_snr=20)
    raised = {layer["name"] for layer in result["layers"] if layer["format"] == "fp32"}
    assert result["verdict"] == "ok"
    assert "fc1" in raised <= {"fc0", "fc1"}
    assert result["int8_share"] == 1 - len(raised) / 4
    assert QDQ(result["path"]).grid("fc1", 0) is None
    assert runtime_snr_db(model, result["path"], rows(24)[16:]) > 25


def test_the_share_is_never_undercut_and_a_missed_limit_is_a_finding(cli, tmp_path):
    model, data = chain(tmp_path), dataset(tmp_path, rows(8))
    result = cli("quantize", model, data, "-o", "q.onnx", "--metric", "snr:25", "--json")
    assert (result.code, result.json["verdict"], result.json["int8_share"]) == (1, "degraded", 1)
    assert "Ranking layers" in result.err
    assert Path("q.onnx").exists()


def test_a_kept_layer_stays_in_float_and_counts_against_the_share(cli, tmp_path):
    model, data = chain(tmp_path), dataset(tmp_path, rows(8))
    result = cli("quantize", model, data, "-o", "q.onnx", "--keep-fp32", "fc1", "--min-snr", "1")
    assert (result.code, QDQ("q.onnx").grid("fc1", 1)) == (1, None)
    assert "Only 75.0% of the work" in result.err


def test_an_outlier_channel_is_named(tmp_path):
    layers = quantized(tmp_path, attention(tmp_path), sentences(16))["layers"]
    words = next(layer["explanation"] for layer in layers if layer["name"] == "q")
    assert "one channel of its input" in words.lower()


@pytest.mark.parametrize(("bits", "least"), [("int8", 38), ("int4", 15)])
def test_weights_alone_are_quantized_in_blocks(tmp_path, bits, least):
    model, samples = attention(tmp_path), sentences(16)
    result = quantized(tmp_path, model, samples, weights=bits, min_int8=1)
    file = QDQ(result["path"])
    onnx.checker.check_model(file.model, full_check=True)
    assert "QuantizeLinear" not in {x.op_type for x in file.model.graph.node}
    assert (file.grid("out", 1)[0].shape, file.grid("out", 1)[1].dtype.name) == ((2, 40), bits)
    real = runtime_snr_db(model, result["path"], held_out(result, samples))
    assert result["outputs"][0]["snr_db"] == pytest.approx(real, abs=0.1)
    assert (result["int8_share"], result["quantized_share"]) == (0, 1)
    assert real > least


def test_the_result_does_not_depend_on_where_it_runs(tmp_path):
    model, found = mobile_net(tmp_path), []
    for where in ({"threads": 1}, {"threads": 3}, {"workers": 2, "threads": 1}):
        result = quantized(tmp_path, model, images(12), min_snr=60, **where)
        found.append((result, Path(result["path"]).read_bytes()))
    assert found[0] == found[1] == found[2]


def test_blocks_change_nothing_that_matters(tmp_path):
    model = mobile_net(tmp_path)
    whole, cut = (quantized(tmp_path, model, images(8), blocks=n) for n in (1, 3))
    assert cut["plain_snr_db"] == pytest.approx(whole["plain_snr_db"], abs=0.5)


def test_constant_tensors_and_dead_filters_get_usable_scales(tmp_path):
    nodes = [node("Conv", "x w b", "c"), node("Mul", "x zero", "nothing")]
    nodes += [node("Conv", "nothing w b", "d"), node("Add", "c d", "y")]
    filters = weights(4, 3, 1, 1) * scalar([1, 1, 0, 1e-12])[:, None, None, None]
    constants = {"w": filters, "b": normal(4), "zero": scalar(0)}
    model = finished(tmp_path, nodes, {"x": [1, 3, 12, 12]}, constants)
    result = quantized(tmp_path, model, images(8))
    assert result["verdict"] == "ok"
    assert runtime_snr_db(model, result["path"], images(4, 100)) > 30


def test_a_sample_with_nan_is_left_out_and_named(tmp_path):
    samples = images(9)
    samples[4]["x"][0, 0, 0, 0] = np.nan
    result = quantized(tmp_path, mobile_net(tmp_path), samples)
    assert [(x["sample"], x["error"]) for x in result["failed"]] == [
        ("004.npz", "its input 'x' has NaN")
    ]
    assert result["verdict"] == "ok"
    assert len(result["warnings"]) == 2  # and that the samples are few


def test_bad_requests_are_refused_and_nothing_is_written(cli, tmp_path):
    model, data = mobile_net(tmp_path), dataset(tmp_path, images(4))
    spoilt = dataset(tmp_path, [{"x": x["x"] * np.nan} for x in images(4)], "nan")

    def run(*flags, model=model, data=data, out="q.onnx"):
        return cli("quantize", model, data, "-o", out, *flags)

    run(data=dataset(tmp_path, [], "empty")).assert_refused("empty")
    run(data=dataset(tmp_path, images(2), "tiny")).assert_refused("2 usable", "at least 3")
    run(data=spoilt).assert_refused("0 usable", "has NaN")
    run("--scheme", "tpu").assert_refused("no scheme 'tpu'", "tflite")
    run("--min-int8", "90").assert_refused("--min-int8", "from 0 to 1")
    run("--weights", "int4", "--scheme", "tflite").assert_refused("Leave out --scheme")
    run("--overwrite", out=model).assert_refused("part of the model itself")
    run(out="q.txt").assert_refused(".onnx")
    assert not Path("q.onnx").exists()
    assert run().code == 0
    run().assert_refused("--overwrite")
    run(model="q.onnx", out="again.onnx").assert_refused("already quantized")
    plain = finished(tmp_path, [node("Relu", "x", "y")], {"x": [1, 3, 12, 12]}, {})
    run(model=plain, out="none.onnx").assert_refused("nothing to quantize")


def test_a_store_is_shown_and_reported(cli, tmp_path):
    model, data = mobile_net(tmp_path), dataset(tmp_path, images(8))
    first = cli("quantize", model, data, "-o", "q.onnx", "--store", "q.zarr", "--min-snr", "60")
    assert cli("show", "q.zarr").out == first.out
    assert cli("report", "q.zarr", "-o", "q.html").code == 0
    page = Path("q.html").read_text()
    for title in ("Error along", "Clipping along", "Ranking", "Accuracy against int8 share"):
        assert title in page
    assert cli("report", "q.zarr", "-o", "q.json").code == 0


def test_a_paddle_model_is_written_as_onnx(tmp_path):
    samples = [{"x": np.tanh(normal(1, 3, 48, 96, seed=n))} for n in range(4)]
    result = quantized(tmp_path, paddle_model("cls"), samples, min_int8=1)
    real = runtime_snr_db(real_model("cls"), result["path"], held_out(result, samples))
    assert result["int8_share"] == 1
    assert min(real, result["outputs"][0]["snr_db"]) > 10
    assert optimised_ops(result["path"])["QLinearConv"] == 53


@pytest.mark.parametrize("scheme", ["operands", "onnxruntime", "tensorrt"])
@pytest.mark.parametrize("oddity", ["a dead filter", "a summand that is an output"])
def test_onnx_runtime_can_optimise_the_file(tmp_path, oddity, scheme):
    stored = {name: weights(8, 8, 1, 1, seed=at) for at, name in enumerate("uvw")}
    stored["bias"] = normal(8) + 2
    nodes = [node("Conv", "x u bias", "a")]
    if oddity == "a dead filter":
        stored["u"][2] *= 1e-6
        nodes, outputs = [*nodes, node("Conv", "a w", "y")], ["y"]
    else:
        nodes += [node("Conv", "x v", "b"), node("Add", "a b", "sum"), node("Sigmoid", "sum", "s")]
        nodes, outputs = [*nodes, node("Conv", "s w", "y")], ["a", "y"]
    model = finished(tmp_path, nodes, {"x": [1, 8, 12, 12]}, stored, outputs)
    samples = [{"x": normal(1, 8, 12, 12, seed=seed)} for seed in range(8)]
    path = quantized(tmp_path, model, samples, scheme=scheme, min_int8=1)["path"]
    expected, found = runtime_outputs(model, samples), runtime_outputs(path, samples, optimise=True)
    assert min(map(snr_db, expected, found)) > 30
