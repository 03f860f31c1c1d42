"""ONNX Runtime's own operators: whole against it, in blocks against whole, and written back."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest

import tensortap
from tensortap.pipeline.export.writer import write_onnx
from tensortap.pipeline.frontends.onnx.load import from_proto
from tensortap.pipeline.numerics.policy import Numerics
from tests.support.models import build, every_tensor, ints, node, normal, plan_of, saved
from tests.support.oracles import runtime_tensors, snr_db
from tests.support.quantizing import scalar

each = pytest.mark.parametrize
X = normal(2, 5, 32)


def int32(*values):
    return np.array(values, np.int32)


def codes(*shape, dtype=np.uint8, low=0, high=127, seed=0):
    """Of seven bits, since sums of larger ones saturate in ONNX Runtime on some processors."""
    return np.random.default_rng([seed, *shape]).integers(low, high + 1, shape).astype(dtype)


def model_of(op, *inputs, fed=1, outputs="y", opset=14, **attributes):
    """The first `fed` inputs are the model's, and the others its weights."""
    given = {f"in{at}": x for at, x in enumerate(inputs) if x is not None}
    names = [f"in{at}" if x is not None else "_" for at, x in enumerate(inputs)]
    feeds = {name: given.pop(name) for name in names[:fed] if name != "_"}
    results = [name.strip("_") for name in outputs.split()]
    proto = node(op, names, results, domain="com.microsoft", name="tested", **attributes)
    model = build([proto], feeds, given, list(filter(None, results)), opset)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, feeds


@pytest.fixture
def check(tmp_path):
    def alike(found, expected, name):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())
        else:  # a tie may round either way
            differences = np.abs(found.astype(int) - expected)
            assert differences.max() <= (expected.itemsize == 1)
            assert differences.mean() < 0.05

    def checked(op, *inputs, expected=None, **keywords):
        model, feeds = model_of(op, *inputs, **keywords)
        expected = expected or runtime_tensors(model, feeds)
        write_onnx(from_proto(model), Numerics(), tmp_path / "written.onnx")
        plans = [plan_of(model, feeds, blocks) for blocks in (1, 3)]
        assert all(binding.native for binding in plans[0].bindings.values())
        written = runtime_tensors(onnx.load(tmp_path / "written.onnx"), feeds)
        for found in (*(every_tensor(plan, feeds) for plan in plans), written):
            for name, values in expected.items():
                alike(found[name], values, name)

    return checked


def test_activations(check):
    for op, inputs in [("Gelu", ()), ("BiasGelu", [normal(32)]), ("FastGelu", [normal(32)])]:
        check(op, 3 * X, *inputs, opset=11)
    check("FastGelu", X)
    check("QuickGelu", X)
    check("QuickGelu", X, alpha=1.0)


@each("skip", [normal(2, 5, 32, seed=1), normal(1, 5, 32), normal(5, 32)])
def test_skip_norms(check, skip):
    gain, offset, bias = (normal(32, seed=n) for n in range(3))
    check("SkipLayerNormalization", X, skip, gain, fed=2, opset=11)
    check("SkipLayerNormalization", X, skip, gain, offset, bias, outputs="y _ _ sum", epsilon=0.5)
    check("SkipSimplifiedLayerNormalization", X, skip, gain, fed=2)
    check("SkipSimplifiedLayerNormalization", X, skip, gain, bias, outputs="y _ _ sum", epsilon=0.5)


def test_embeddings(check):
    ids, segments = codes(2, 5, dtype=np.int32, high=8), codes(2, 5, dtype=np.int32, high=1)
    tables, norm = [normal(n, 8) for n in (9, 12, 2)], (normal(8), normal(8, seed=1))
    mask, op = int32([1, 1, 1, 0, 0], [1] * 5), "EmbedLayerNormalization"
    check(op, ids, segments, *tables, *norm, mask, outputs="y lengths sum", opset=11)
    check(op, ids, None, *tables[:2], None, *norm, outputs="y lengths", epsilon=0.1)
    check(op, ids, segments, *tables, *norm, mask, int32([4, 3, 2, 9, 0]), outputs="y lengths")


@each(
    ("activation", "parameters"),
    [
        ("Relu", ()),
        ("Tanh", ()),
        ("LeakyRelu", [0.2]),
        ("Clip", [0.0, 2.0]),
        ("HardSigmoid", [0.1, 0.4]),
    ],
)
def test_fused_products(check, activation, parameters):
    x, filters = normal(2, 4, 6, 6), normal(6, 2, 3, 3)
    window = {"group": 2, "pads": [1] * 4, "strides": [2, 1], "activation": activation}
    window |= {"activation_params": parameters} if parameters else {}
    check("FusedConv", x, filters, **window)
    check("FusedConv", x, filters, normal(6), normal(2, 6, 3, 6), **window)
    if activation != "Clip":
        named = dict(zip(("activation_alpha", "activation_beta"), parameters, strict=False))
        gemm = {"transB": 1, "alpha": 0.5, "beta": 2.0, "activation": activation}
        check("FusedGemm", normal(3, 8), normal(4, 8), normal(4), **gemm, **named)


@each("flags", itertools.product((0, 1), repeat=4))
def test_fused_matmul(check, flags):
    named = dict(zip(("transA", "transB", "transBatchA", "transBatchB"), flags, strict=True))
    check("FusedMatMul", *(normal(3, 3, 3, 3, seed=n) for n in (0, 1)), fed=2, alpha=0.3, **named)
    if flags[2:] == (0, 0):
        check("FusedMatMul", normal(4, 4), normal(4, 4, seed=1), opset=11, **named)


@each("dtype", [np.uint8, np.int8])
def test_quantized_layers(check, dtype):
    x, y = codes(2, 4, 6, 6, dtype=dtype), codes(4, 1, 1, dtype=dtype)
    grid, other, fine = (
        (scalar(s), np.array(z, dtype)) for s, z in ((0.031, 60), (0.047, 9), (1 / 256, 0))
    )
    for op in ("QLinearAdd", "QLinearMul"):
        check(op, x, *grid, y, *other, scalar(0.107), other[1])
        check(op, x, *grid, y, *other, scalar(0.107), opset=11)
    check("QLinearSigmoid", x, *grid, *fine)
    check("QLinearLeakyRelu", x, *grid, *other, alpha=0.2)
    check("QLinearConcat", *other, x, *grid, x[:, :2], *other, axis=1, fed=0)
    for last in (0, 1):
        check("QLinearGlobalAveragePool", x, *grid, *other, channels_last=last)
        window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0], "strides": [2, 2]}
        check("QLinearAveragePool", x, *grid, *other, channels_last=last, **window)
    for opset, axis in itertools.product((11, 13), (1, -1)):
        model, feeds = model_of("QLinearSoftmax", x, *grid, *fine, axis=axis)
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
        found, expected = every_tensor(plan_of(model, feeds), feeds), runtime_tensors(model, feeds)
        assert np.abs(found["y"].astype(int) - expected["y"]).max() <= 1


@each("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_its_own_quantize_and_dequantize(check, dtype):
    by_axis = normal(5) ** 2 + 0.1, codes(5, dtype=dtype)
    for grid, axis in (((scalar(0.03), np.array(7, dtype)), {}), (by_axis, {"axis": 1})):
        check("QuantizeLinear", X, *grid, opset=11, **axis)
        check("DequantizeLinear", codes(2, 5, 3, dtype=dtype), *grid, **axis)


@each("by_column", [False, True])
def test_integer_products(check, by_column):
    x, w, shape = codes(3, 16), codes(16, 6, dtype=np.int8, low=-60, high=60), (6,) * by_column
    step, zero = scalar(0.02), np.array(50, np.uint8)
    scales, zeros = np.resize(scalar([0.01, 0.03]), shape), np.zeros(shape, np.int8)
    sums = codes(6, dtype=np.int32) * 9
    check("QGemm", x, step, zero, w, scales, zeros)
    check(
        "QGemm",
        x.T.copy(),
        step,
        zero,
        w.T.copy(),
        scales,
        zeros,
        sums,
        scalar(0.11),
        zero,
        transA=1,
        transB=1,
        alpha=0.7,
    )
    check("MatMulIntegerToFloat", x, w, step, scales)
    check("MatMulIntegerToFloat", x, w, step, scales, zero, zeros, normal(6))
    check("DynamicQuantizeMatMul", normal(2, 3, 16), w, scales)
    check("DynamicQuantizeMatMul", normal(2, 3, 16), w, scales, zeros, normal(6))


@each("bits", [2, 4, 8])
@each("inner", [48, 40])
def test_packed_products(check, bits, inner):
    x, packed, scales = normal(2, 3, inner), codes(6, 3, 2 * bits, high=255), normal(6, 3)
    sizes = {"K": inner, "N": 6, "bits": bits, "block_size": 16}
    check("MatMulNBits", x, packed, scales, **sizes)
    check(
        "MatMulNBits",
        x,
        packed,
        scales,
        codes(6, -(-3 * bits // 8), high=255),
        None,
        normal(6),
        **sizes,
    )
    if bits > 2:
        check("MatMulNBits", x, packed, scales, accuracy_level=4, **sizes)
    if bits == 4:
        check("MatMulNBits", x, packed, scales.ravel(), codes(12, high=255), **sizes, opset=21)
        check("MatMulNBits", x, packed, scales, normal(6, 3, seed=1), **sizes)
    if (bits, inner) == (4, 48):
        check("MatMulNBits", x, packed, scales, None, codes(inner, dtype=np.int32, high=2), **sizes)


def test_packed_tables(check):
    def gathered(table, scales, zeros=None, **attributes):
        check(
            "GatherBlockQuantized",
            table,
            ints([3, 0, -1]),
            scales,
            zeros,
            fed=0,
            opset=21,
            block_size=16,
            **attributes,
        )

    for bits in (4, 8):
        table = codes(5, 4 * bits, high=255)
        gathered(table, normal(5, 2), bits=bits)
        gathered(table, normal(5, 2), codes(5, bits // 4, high=255), bits=bits)
    for dtype, low in ((ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)):
        table, zeros = (codes(*x, dtype=dtype, low=low, high=low + 15) for x in ((20, 32), (20, 2)))
        gathered(table, normal(20, 2))
        gathered(table, normal(20, 2), zeros)
        gathered(table, normal(2, 32), quantize_axis=0, gather_axis=1)
        gathered(table, normal(2, 32), quantize_axis=0)


MASKS = [
    None,
    int32(3, 5),
    int32(4, 5, 1, 2),
    int32([1, 1, 1, 0, 0], [1] * 5),
    np.tril(np.ones((2, 5, 5), np.int32)),
]


@each("mask", MASKS)
def test_attention(check, mask):
    weights, bias = normal(32, 48) / 4, normal(48)
    check("Attention", X, weights, bias, mask, num_heads=2, opset=11)
    sizes = {"qkv_hidden_sizes": [12, 12, 24], "scale": 0.2, "mask_filter_value": -3.0}
    check("Attention", X, weights, bias, mask, None, normal(1, 4, 5, 5), num_heads=4, **sizes)
    key, value = normal(2, 5, 32, seed=1), normal(2, 5, 16)
    if mask is None or mask.shape != (4,):
        check(
            "MultiHeadAttention",
            X,
            key,
            value,
            normal(80),
            mask,
            normal(2, 1, 5, 5),
            fed=3,
            num_heads=4,
        )


def test_attention_with_a_past(check):
    mask, past = int32([0, 1, 1, 1, 1, 1, 1, 1], [1] * 8), normal(2, 2, 2, 3, 16)
    both = {"num_heads": 2, "unidirectional": 1}
    check("Attention", X, normal(32, 96) / 4, normal(96), mask, past, outputs="y present", **both)
    key, value = normal(2, 5, 32, seed=1), normal(2, 5, 32, seed=2)
    check("MultiHeadAttention", X, key, value, None, mask, None, *past, outputs="y k v", **both)
    check("MultiHeadAttention", X, key, value, scale=0.5, **both)
    check("MultiHeadAttention", X, *past, normal(96), num_heads=2, fed=3)


@each(
    "attributes",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
        {"local_window_size": 3},
        {"softcap": 1.5, "scale": 0.4},
        {"smooth_softmax": 1},
    ],
)
@each(
    ("tokens", "held", "lengths"),
    [(5, 0, [5, 5]), (1, 6, [7, 4]), (3, 4, [7]), (1, 9, [7, 4]), (4, 9, [4])],
    ids=["a prompt", "one token", "a later prompt", "in a longer cache", "a prompt into one"],
)
def test_group_query_attention(check, attributes, tokens, held, lengths):
    batch, tables = len(lengths), (np.cos(normal(12, 8)), np.sin(normal(12, 8)))
    q, k, v = (normal(batch, tokens, 16 * heads, seed=n) for n, heads in enumerate((4, 2, 2)))
    past = [normal(batch, 2, held, 16, seed=n) for n in (0, 1)]
    rest = [*past, int32(*lengths) - 1, np.array(max(lengths), np.int32)]
    rest += tables if "do_rotary" in attributes else [None, None]
    keywords = {"num_heads": 4, "kv_num_heads": 2, "outputs": "y k v", "fed": 6, **attributes}
    check("GroupQueryAttention", q, k, v, *rest, **keywords)
    positions = codes(batch, tokens, dtype=np.int64, high=11) if tokens == 1 else None
    optional = positions, normal(batch, 1, tokens, max(lengths)), normal(4)
    check(
        "GroupQueryAttention",
        np.concatenate([q, k, v], 2),
        None,
        None,
        *rest,
        *optional,
        **keywords,
    )


@each("interleaved", [0, 1])
@each("positions", [ints(3), ints([0, 1, 2, 3, 4], [7, 7, 1, 0, 9])])
def test_rotary_embedding(check, interleaved, positions):
    tables, op = (normal(12, 4), normal(12, 4, seed=1)), "RotaryEmbedding"
    check(op, X, positions, *tables, interleaved=interleaved, fed=2, opset=11)
    check(op, normal(2, 3, 5, 8), positions, *tables, interleaved=interleaved)
    check(op, X, positions, *tables, interleaved=interleaved, num_heads=2, rotary_embedding_dim=8)


@each("both_ways", [0, 1])
def test_relative_position_bias_has_the_buckets_of_t5(check, both_ways):
    """ONNX Runtime has it only for CUDA."""
    table, count = normal(3, 16), 8 if both_ways else 16

    def bucket(query, key):
        distance = abs(key - query) if both_ways else max(query - key, 0)
        far = np.log(max(distance, 1) / (count / 2)) / np.log(21 / (count / 2)) * count / 2
        own = distance if distance < count / 2 else min(count // 2 + int(far), count - 1)
        return own + count * (both_ways and key > query)

    expected = {"y": table[None][:, :, [[bucket(q, k) for k in range(30)] for q in range(30)]]}
    inputs = table.reshape(16, 3), np.array(30), np.array(30)
    check(
        "RelativePositionBias",
        *inputs,
        max_distance=21,
        is_bidirectional=both_ways,
        expected=expected,
        fed=0,
    )


def test_a_layer_rounds_only_its_inputs_and_outputs(tmp_path):
    model, feeds = model_of("BiasGelu", X, normal(32))
    run = tensortap.Profiler(saved(model, tmp_path), precision="fp16").run(feeds)
    rounded, _ = model_of("BiasGelu", X, np.float32(np.float16(normal(32))))
    expected = runtime_tensors(rounded, {"in0": np.float32(np.float16(X))})["y"]
    assert [(row["name"], row["op"]) for row in run.to_dict()["tensors"]] == [("y", "BiasGelu")]
    assert snr_db(np.float16(expected), run.tensor("y")) > 85
    (listed,) = tensortap.list_ops(tmp_path / "model.onnx").operators
    assert (listed.domain, listed.native) == ("com.microsoft", True)


PACKED = X, codes(6, 2, 8), normal(6, 2)


@each(
    ("op", "inputs", "attributes", "words"),
    [
        ("MatMulNBits", PACKED, {"K": 32, "N": 7, "block_size": 16}, "'in1' is uint8 {6,2,8}"),
        ("MatMulNBits", PACKED, {"K": 32, "N": 6, "block_size": 16, "bits": 3}, "bits is 3"),
        ("MatMulNBits", PACKED, {"K": 32, "N": 6, "block_size": 0}, "block_size is 0"),
        ("MatMulNBits", PACKED, {"K": 32, "block_size": 16}, "'N'"),
        ("MatMulNBits", PACKED, {"K": "many", "N": 6, "block_size": 16}, "MatMulNBits"),
        ("Attention", (X, normal(32, 48)), {"num_heads": 0}, "0 heads"),
        ("Attention", (X, normal(32, 48)), {"num_heads": 5}, "cannot take"),
        ("Attention", (X, normal(32, 48)), {"num_heads": 2, "do_rotary": 1}, "with do_rotary"),
        ("FusedConv", (X, normal(2, 5, 1)), {"activation": "Exp"}, "unknown activation 'Exp'"),
        ("Gelu", (X,), {"fast": 1}, "'fast'"),
    ],
)
def test_a_malformed_node_is_named(cli, tmp_path, op, inputs, attributes, words):
    path = saved(model_of(op, *inputs, **attributes)[0], tmp_path)
    cli("profile", path).assert_refused("'tested'", words)
