"""Models that ONNX Runtime runs, in forms that ONNX's schemas and helpers do not expect."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import external_data_helper, helper, numpy_helper

from tensortap import Profiler, open_run
from tests.support.models import build, ints, node, normal, saved
from tests.support.oracles import assert_same, runtime_tensors

X = normal(2, 4, 6, 6)
FEATURES = [normal(4, 6, 6, seed=seed) ** 2 for seed in range(4)]
ROIS = np.random.default_rng(0).integers(-4, 40, (200, 5)).astype(np.float32) / 2
ROIS[:, 0] = np.arange(200) % 2
POOL = {"kernel_shape": [2, 2], "strides": [3, 3], "ceil_mode": 1}
FORMS = [
    ("Affine", 7, [], {"alpha": 2.0, "beta": 0.5}),
    ("BatchNormalization", 7, FEATURES, {"spatial": 0}),
    ("GroupNormalization", 18, [normal(2), normal(2, seed=1)], {"num_groups": 2}),
    ("ImageScaler", 1, [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0, 4.0]}),
    ("ImageScaler", 8, [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0, 4.0]}),
    ("LayerNormalization", 12, [normal(6)], {}),
    ("LayerNormalization", 16, [normal(6, 6), normal(6, 6, seed=1)], {"axis": 2}),
    ("LpPool", 18, [], POOL),
    ("MaxRoiPool", 7, [ROIS], {"pooled_shape": [2, 3]}),
    ("MaxRoiPool", 21, [ROIS], {"pooled_shape": [7, 7], "spatial_scale": 0.5}),
    ("ParametricSoftplus", 7, [], {"alpha": 2.0, "beta": 0.5}),
    ("ScaledTanh", 7, [], {"alpha": 2.0, "beta": 0.5}),
    ("SimplifiedLayerNormalization", 14, [normal(6)], {"epsilon": 0.1}),
    ("ThresholdedRelu", 8, [], {"alpha": 0.5}),
]


def assert_runs_alike(path, feeds, expected):
    for blocks in (1, 5, 16):
        assert_same(Profiler(path, blocks=blocks).run(feeds).tensor("y"), expected)


@pytest.mark.parametrize(
    ("op", "opset", "weights", "attributes"), FORMS, ids=[f"{f[0]}-{f[1]}" for f in FORMS]
)
def test_an_operator_in_a_form_that_the_runtime_takes(op, opset, weights, attributes, tmp_path):
    named = {f"w{at}": weight for at, weight in enumerate(weights)}
    model = build([node(op, ["x", *named], "y", **attributes)], {"x": X}, named, opset=opset)
    expected = runtime_tensors(model, {"x": X})["y"]
    assert_runs_alike(saved(model, tmp_path), {"x": X}, expected)


@pytest.mark.parametrize("holder", ["initializer", "constant"])
@pytest.mark.parametrize("coordinates", [False, True])
def test_a_sparse_weight(holder, coordinates, tmp_path):
    dense, x = np.where(normal(8, 200) > 1, normal(8, 200, seed=1), 0), normal(8, 200)
    places = np.argwhere(dense) if coordinates else np.flatnonzero(dense)
    parts = numpy_helper.from_array(dense[dense != 0], "w"), numpy_helper.from_array(places)
    sparse = helper.make_sparse_tensor(*parts, dense.shape)
    constant = [node("Constant", "", "w", sparse_value=sparse)] if holder == "constant" else []
    model = build([*constant, node("Add", "x w", "y")], {"x": x})
    if not constant:
        model.graph.sparse_initializer.append(sparse)
    assert_runs_alike(saved(model, tmp_path), {"x": x}, runtime_tensors(model, {"x": x})["y"])


def test_a_sparse_weight_with_an_index_outside_it_is_refused(cli, tmp_path):
    model = build([node("Add", "x w", "y")], {"x": [3]})
    parts = numpy_helper.from_array(normal(1), "w"), numpy_helper.from_array(ints(3))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3]))
    cli("profile", saved(model, tmp_path)).assert_refused("damaged", "sparse")


def external(values, name, folder):
    tensor = numpy_helper.from_array(values, name)
    (folder / f"{name}.bin").write_bytes(tensor.raw_data)
    external_data_helper.set_external_data(tensor, f"{name}.bin")
    tensor.ClearField("raw_data")
    return tensor


def assert_file_runs_alike(model, folder, feeds):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    (expected,) = onnxruntime.InferenceSession(path).run(None, feeds)
    assert_runs_alike(path, feeds, expected)


def test_an_attribute_in_an_external_file(tmp_path):
    value = external(np.array([2.5], np.float32), "value", tmp_path)
    nodes = [node("ConstantOfShape", "shape", "w", value=value), node("Add", "x w", "y")]
    assert_file_runs_alike(build(nodes, {"x": X}, {"shape": ints(6)}), tmp_path, {"x": X})


def test_an_empty_weight_in_an_external_file(tmp_path):
    model = build([node("Concat", "x w", "y", axis=0)], {"x": X})
    model.graph.initializer.append(external(X[:0], "w", tmp_path))
    assert_file_runs_alike(model, tmp_path, {"x": X})


@pytest.fixture
def overridable(tmp_path):
    """Its `scale` is an input with a default, and one that a target would fold into `conv`."""
    nodes = [
        node("Conv", "x w", "a", name="conv"),
        node("BatchNormalization", "a scale bias mean variance", "y", name="norm"),
    ]
    terms = {name: normal(4, seed=len(name)) ** 2 for name in ("scale", "bias", "mean", "variance")}
    model = build(nodes, {"x": X, "scale": terms["scale"]}, {"w": normal(4, 4, 1, 1), **terms})
    saved(model, tmp_path)
    return model


FED = {"x": X, "scale": np.full(4, 1e6, np.float32)}


@pytest.mark.parametrize("target", ["host", "arm", "ascend310"])
def test_a_feed_overrides_an_initializer(overridable, tmp_path, target):
    profiler = Profiler(tmp_path / "model.onnx", target=target, precision="fp32")
    for feeds in ({"x": X}, FED, FED | {"scale": normal(4)}, FED, {"x": X}):
        assert_same(profiler.run(feeds).tensor("y"), runtime_tensors(overridable, feeds)["y"])
        assert profiler.input_names == ("x",)


def test_a_layer_that_an_override_leaves_unfused_can_be_kept(overridable, tmp_path):
    profiler = Profiler(tmp_path / "model.onnx", target="arm", precision="fp16", keep_fp32="norm")
    assert np.isfinite(profiler.run(FED).tensor("y")).all()


@pytest.mark.parametrize(
    "flags",
    ["-i all.npz", "--sample all.npz", "-i x.npy -i scale=s.npy", "-i x.npy -i s.pb", "-i data"],
)
def test_a_file_overrides_an_initializer(cli, overridable, tmp_path, flags):
    np.savez("all.npz", **FED)
    np.save("x.npy", X)
    np.save("s.npy", FED["scale"])
    (tmp_path / "data").mkdir()
    for name, file in [("scale", "s.pb"), ("x", "data/input_0.pb"), ("scale", "data/input_1.pb")]:
        onnx.save_tensor(numpy_helper.from_array(FED[name], name), file)
    assert cli("profile", "model.onnx", *flags.split(), "--dump", "-o", "run").code == 0
    assert_same(open_run("run").tensor("y"), runtime_tensors(overridable, FED)["y"])


def test_a_diagnosis_takes_an_override(cli, overridable):
    np.savez("all.npz", **FED)
    np.save("x.npy", X)
    assert cli("diagnose", "model.onnx", "-i", "x.npy", "--json").json["verdict"] == "ok"
    found = cli("diagnose", "model.onnx", "-i", "all.npz", "--fix", "fixed.onnx", "--json").json
    assert (found["verdict"], found["keep_fp32"]) == ("degraded", ["norm"])
    assert found["fix"]["verdict"] == "ok"
    assert np.isfinite(runtime_tensors("fixed.onnx", FED)["y"]).all()


def test_a_batch_takes_an_override(cli, overridable, tmp_path):
    (tmp_path / "data").mkdir()
    samples = [FED | {"scale": normal(4, seed=seed)} for seed in range(3)]
    for number, sample in enumerate(samples):
        np.savez(f"data/{number}.npz", **sample)
    row = cli("batch", "model.onnx", "data", "-o", "run", "--json").json["tensors"][-1]
    expected = np.array([runtime_tensors(overridable, sample)["y"] for sample in samples])
    np.testing.assert_allclose([row["min"], row["max"]], [expected.min(), expected.max()], 1e-5)


def test_an_old_model_lists_weights_as_inputs_that_cannot_be_fed(cli, overridable, tmp_path):
    overridable.ir_version = 3
    np.savez("all.npz", **FED)
    cli("profile", saved(overridable, tmp_path), "-i", "all.npz").assert_refused("no input 'scale'")
