"""Independent answers: ONNX Runtime for tensors, and NumPy for statistics."""

import numpy as np
import onnx
import onnxruntime

from tests.support.models import build, every_tensor, node, plan_of


def session(model, every_output=True, threads=1, optimise=False):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model if isinstance(model, onnx.ModelProto) else onnx.load(model))
    if every_output:
        known = {"", *(output.name for output in exposed.graph.output)}
        names = (n for x in exposed.graph.node if x.op_type != "Constant" for n in x.output)
        exposed.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in known)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        exposed.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def runtime_tensors(model, feeds):
    runtime = session(model)
    names = [output.name for output in runtime.get_outputs()]
    return dict(zip(names, runtime.run(None, feeds), strict=True))


def layer_by_layer(model, feeds):
    """The model with each layer fed ONNX Runtime's inputs to it, those feeds, and its results.

    One code that rounds the other way would grow with depth.
    """
    expected, feeds = runtime_tensors(model, feeds), dict(feeds)
    layers = [proto for proto in model.graph.node if proto.op_type != "Constant"]
    read = {name for proto in layers for name in proto.input if name in expected}
    for proto in layers:
        proto.input[:] = [f"given {name}" if name in read else name for name in proto.input]
    for name in read:
        feeds[f"given {name}"] = value = expected[name]
        code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(f"given {name}", code, value.shape)
        )
    return model, feeds, expected


def snr_db(expected, actual):
    expected, actual = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    with np.errstate(all="ignore"):
        return 10 * np.log10(np.square(expected).sum() / np.square(actual - expected).sum())


def lite_statistics(values):
    """Mean, std and ave_grow_rate as Paddle-Lite defines them."""
    flat = values.ravel().astype(
        np.float32 if values.dtype.kind == "f" and values.itemsize <= 4 else np.float64
    )
    wide = flat.astype(np.float64)
    with np.errstate(all="ignore"):
        growth = (np.diff(flat).astype(np.float64) / (wide[:-1] + 1e-5)).sum() / flat.size
        return wide.mean(), wide.std(), growth


def assert_same(actual, expected, name=""):
    """Equal to float32 rounding, at the scale of the tensor's largest finite value."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-6 * scale, err_msg=name)


def check_op(op, *inputs, outputs=1, opset=18, blocks=(2, 3, 7), splits=None, **attributes):
    """Check our kernel, whole against ONNX Runtime, and in blocks against whole.

    The first input is fed and the rest are weights. `splits` says whether the last of `blocks`
    must, or must not, give more than one block.
    """
    names = [f"in{at}" if x is not None else "_" for at, x in enumerate(inputs)]
    weights = {name: x for name, x in zip(names, inputs, strict=True) if x is not None}
    feeds = {"in0": weights.pop("in0")}
    results = [f"out{at}" for at in range(outputs)]
    model = build([node(op, names, results, **attributes)], feeds, weights, opset=opset)
    plan = plan_of(model, feeds, blocks=1)
    assert all(binding.native for binding in plan.bindings.values())
    whole = every_tensor(plan, feeds)
    for name, expected in runtime_tensors(model, feeds).items():
        assert_same(whole[name], expected, name)
    for count in blocks:
        plan = plan_of(model, feeds, blocks=count)
        assert len(plan.stages[-1]) <= count
        for name, blocked in every_tensor(plan, feeds).items():
            assert_same(blocked, whole[name], f"{name} in {count} blocks")
    assert splits in (None, len(plan.stages[-1]) > 1)
