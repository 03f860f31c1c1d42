"""Cases of the ops and attributes that only Paddle 1 wrote, and of the sequence ops."""

import paddle

ROWS = [[0, 2, 2, 5]]
NESTED = [[0, 1, 3], [0, 2, 2, 5]]


def op(kind, inputs, outputs="Out", dtype="float32", every=False, **attributes):
    """Append an op, and return its first output or `every` one."""
    helper = paddle.base.layer_helper.LayerHelper(kind)
    made = {slot: helper.create_variable_for_type_inference(dtype) for slot in outputs.split()}
    inputs = inputs if isinstance(inputs, dict) else {"X": inputs}
    helper.append_op(type=kind, inputs=inputs, outputs=made, attrs=attributes)
    return list(made.values()) if every else next(iter(made.values()))


def pair(kind, x, y, outputs="Out", **attributes):
    return op(kind, {"X": x, "Y": y}, outputs, **attributes)


def pool(x, mode):
    return op("sequence_pool", x, "Out MaxIndex", pooltype=mode, pad_value=-7.0, is_test=True)


def overwritten(x):
    """One variable is written three times, and read in between."""
    value = op("relu", x(2, 3))
    early = op("scale", value, scale=2.0)
    for kind in ("tanh", "exp"):
        value.block.append_op(type=kind, inputs={"X": value}, outputs={"Out": value})
    return [value, early]


CASES = {
    "v1_add_axis": lambda x: pair("elementwise_add", x(2, 3, 4, 2), x(3, 4), axis=1),
    "v1_add_weight": lambda x: pair("elementwise_add", x(2, 3, 3, 3), x.weight(3), axis=1),
    "v1_sub_smaller_x": lambda x: pair("elementwise_sub", x(3), x(2, 3, 3), axis=1),
    "v1_mul_axis0": lambda x: pair("elementwise_mul", x(2, 3, 2, 2), x(2, 3), axis=0),
    "v1_affine_channel": lambda x: op(
        "affine_channel",
        {"X": x(2, 3, 2, 2), "Scale": x.weight(3), "Bias": x.weight(3, low=0)},
        data_layout="NCHW",
    ),
    "v1_expand": lambda x: op("expand", x(2, 3), expand_times=[2, 2]),
    "v1_fc": lambda x: op(
        "fc",
        {"Input": x(2, 3, 2), "W": x.weight(6, 4), "Bias": x.weight(4)},
        in_num_col_dims=1,
        activation_type="relu",
    ),
    "v1_fill_batch": lambda x: op(
        "fill_constant_batch_size_like",
        {"Input": x(3, 2)},
        shape=[-1, 4],
        value=1.5,
        dtype="float32",
    ),
    "v1_fill_zeros": lambda x: op("fill_zeros_like", x(3, 2)),
    "v1_flatten2": lambda x: op("flatten2", x(2, 3, 4), "Out XShape", axis=2),
    "v1_lookup_table": lambda x: op(
        "lookup_table", {"Ids": x.ints(5, 1, lod=ROWS), "W": x.weight(3, 2)}, padding_idx=0
    ),
    "v1_lrn": lambda x: op("lrn", x(6, 6, 2, 2), "Out MidOut", n=5, k=2.0, alpha=0.1, beta=0.75),
    "v1_matmul": lambda x: pair("matmul", x(2, 3, 4), x(2, 5, 4), transpose_Y=True, alpha=0.5),
    "v1_mean": lambda x: op("mean", x(2, 3)),
    "v1_mul": lambda x: pair("mul", x(2, 2, 3, 2), x.weight(6, 2, 2), x_num_col_dims=2),
    "v1_norm": lambda x: op("norm", x(2, 3, 2), "Out Norm", axis=1, epsilon=1e-3),
    "v1_pool_global": lambda x: op(
        "pool2d", x(2, 2, 3, 3), pooling_type="max", ksize=[2, 2], global_pooling=True
    ),
    "v1_prelu_element": lambda x: op(
        "prelu", {"X": x(2, 3, 2), "Alpha": x.weight(1, 3, 2)}, mode="element"
    ),
    "v1_reshape": lambda x: op("reshape", x(2, 3, 2), shape=[0, -1]),
    "v1_reverse": lambda x: op("reverse", x(2, 3), axis=[1]),
    "v1_share_data": lambda x: op("share_data", x(2, 3)),
    "v1_shuffle_channel": lambda x: op("shuffle_channel", x(2, 6, 1, 2), group=3),
    "v1_top_k": lambda x: op("top_k", x(2, 5), "Out Indices", k=2),
    "v1_transpose": lambda x: op("transpose", x(2, 3), axis=[1, 0]),
    "overwritten": overwritten,
    "lod_reset_attribute": lambda x: pool(op("lod_reset", x(5, 2), target_lod=[0, 1, 5]), "SUM"),
    "lod_reset_values": lambda x: pair("lod_reset", x(5, 2), x.setting([0, 4, 5])),
    "lod_reset_like": lambda x: pair("lod_reset", x(5, 2), x(5, 1, lod=NESTED)),
    "lod_through_layers": lambda x: pool(
        paddle.concat([paddle.static.nn.fc(x(5, 2, lod=ROWS), 3, activation="tanh")] * 2, 1), "MAX"
    ),
    "sequence_expand": lambda x: pair(
        "sequence_expand", x(4, 2, lod=[[0, 1, 2, 4]]), x(5, 1, lod=ROWS), ref_level=0
    ),
    "sequence_expand_rows": lambda x: pair("sequence_expand", x(3, 2), x(5, 1, lod=NESTED)),
    "sequence_expand_outer": lambda x: pair(
        "sequence_expand", x(4, 2, lod=[[0, 3, 4]]), x(5, 1, lod=NESTED), ref_level=0
    ),
    "sequence_expand_as": lambda x: pair("sequence_expand_as", x(3, 2), x(5, 1, lod=ROWS)),
    "sequence_pool_nested": lambda x: pool(x(5, 2, lod=NESTED), "SUM"),
    "sequence_softmax": lambda x: op("sequence_softmax", x(5, 1, lod=ROWS)),
}
for mode in ("AVERAGE", "FIRST", "LAST", "MAX", "SQRT", "SUM"):
    CASES[f"sequence_pool_{mode}"] = lambda x, mode=mode: pool(x(5, 2, 2, lod=ROWS), mode)
for method in ("nearest", "bilinear"):
    for label, attributes in {
        "size": {"out_h": 4, "out_w": 9, "align_corners": False, "align_mode": 0},
        "corners": {"out_h": 5, "out_w": 9, "align_corners": True},
        "scale": {"scale": 1.5, "align_corners": False, "align_mode": 1},
        "double": {"scale": 2.0, "align_corners": False, "align_mode": 0},
    }.items():
        CASES[f"v1_{method}_{label}"] = lambda x, method=method, attributes=attributes: op(
            f"{method}_interp", x(1, 2, 3, 5), interp_method=method, **attributes
        )


def gru(x, initial=False, **attributes):
    inputs = {"Input": x(6, 9, lod=[[0, 2, 6]]), "Weight": x.weight(3, 9), "Bias": x.weight(1, 9)}
    inputs |= {"H0": x(2, 3)} if initial else {}
    return op("gru", inputs, "Hidden BatchGate BatchResetHiddenPrev BatchHidden", **attributes)


def lstm(x, peepholes, **attributes):
    inputs = {"Input": x(6, 8, lod=[[0, 2, 6]]), "Weight": x.weight(2, 8)}
    inputs |= (
        {"Bias": x.weight(1, 14)}
        if peepholes
        else {"Bias": x.weight(1, 8), "H0": x(2, 2), "C0": x(2, 2)}
    )
    slots = "Hidden Cell BatchGate BatchCellPreAct"
    return op("lstm", inputs, slots, every=True, use_peepholes=peepholes, **attributes)[:2]


def crf(x, padded, labelled):
    shape, lod = ((3, 4), ()) if padded else ((5,), ROWS)
    inputs = {"Emission": x(*shape, 3, lod=lod), "Transition": x.weight(5, 3, low=-3, high=3)}
    inputs |= {"Length": x.of([2, 3, 1])} if padded else {}
    inputs |= {"Label": x.ints(*shape, *[1] * (not padded), lod=lod)} if labelled else {}
    return op("crf_decoding", inputs, "ViterbiPath", "int64")


def branches(x, sign):
    value = x.of([[sign, 2.0, sign]], dtype="float32")
    return paddle.static.nn.cond(
        value[0, 0] > 0, lambda: paddle.tanh(value), lambda: paddle.concat([value, value * 3])
    )


def loop(x, trips):
    value, weight, limit = x(2, 3), x.weight(3, 3), x.of([trips], fixed=True)

    def step(count, state):
        grown = paddle.tanh(state @ weight) + value
        return count + 1, paddle.static.nn.cond(count % 2 == 0, lambda: grown, lambda: -grown)

    start = [paddle.full([1], 0, "int64"), value * 2]
    return paddle.static.nn.while_loop(lambda count, _: count < limit, step, start)


def peak(x, *shape):
    return x.weight(*shape or (1,), low=1.5, high=2.5)


def linear_pair(x, weights=False, **attributes):
    source, scale = (x.weight(4, 3), peak(x, 3)) if weights else (x(4, 3), peak(x))
    inputs = {"Scale": scale, "ZeroPoint": x.weight(*scale.shape, low=0, high=0)}
    attributes |= {"quant_axis": 1 if weights else -1, "bit_length": 8, "is_test": True}
    codes = op("quantize_linear", {"X": source, **inputs}, "Y", **attributes)
    values = op("dequantize_linear", {"X": codes, **inputs}, "Y", **attributes)
    return [x(2, 4) @ values] if weights else [codes, values]


def frozen(x, kind):
    scale, attributes = peak(x), {"bit_length": 8, "is_test": True}
    codes = op(
        f"fake_quantize_{kind}", {"X": x(2, 4), "InScale": scale}, "Out OutScale", **attributes
    )
    product = codes @ x.weight(4, 3, low=-127, high=127)
    by_channel = {"X": product, "Scales": [peak(x, 3), scale]}
    return [
        op("fake_dequantize_max_abs", {"X": product, "Scale": scale}, max_range=127.0**2),
        op(
            "fake_channel_wise_dequantize_max_abs",
            by_channel,
            quant_bits=[8, 8],
            quant_axis=1,
            x_num_col_dims=1,
        ),
    ]


def trained(x, kind, **attributes):
    rounding = "fake_quantize_dequantize_moving_average_abs_max"
    inputs = op(
        rounding, {"X": x(2, 4), "InScale": peak(x)}, "Out OutScale", bit_length=8, is_test=True
    )
    product = inputs @ op(kind, x.weight(4, 3), "Out OutScale", bit_length=8, **attributes)
    return op("moving_average_abs_max_scale", product, "Out OutScale", is_test=True)


CASES |= {
    "sequence_gru": gru,
    "sequence_gru_origin": lambda x: gru(
        x, True, origin_mode=True, is_reverse=True, activation="relu"
    ),
    "sequence_lstm": lambda x: lstm(x, True),
    "sequence_lstm_reverse": lambda x: lstm(x, False, is_reverse=True, candidate_activation="relu"),
    "sequence_conv": lambda x: op(
        "sequence_conv",
        {"X": x(5, 2, lod=ROWS), "Filter": x.weight(6, 3)},
        contextLength=3,
        contextStart=-1,
    ),
    "sequence_reverse": lambda x: op("sequence_reverse", x(5, 2, lod=ROWS), "Y"),
    "sequence_pad": lambda x: op(
        "sequence_pad",
        {"X": x(5, 2, lod=ROWS), "PadValue": x.weight(1)},
        "Out Length",
        every=True,
        padded_length=-1,
    ),
    "sequence_pad_fixed": lambda x: op(
        "sequence_pad",
        {"X": x(5, 2, lod=ROWS), "PadValue": x.weight(2)},
        "Out Length",
        padded_length=4,
    ),
    "sequence_unpad": lambda x: op("sequence_unpad", {"X": x(3, 4, 2), "Length": x.of([2, 4, 1])}),
    "cond_true": lambda x: branches(x, 1),
    "cond_false": lambda x: branches(x, -1),
    "while": lambda x: loop(x, 3),
    "while_never": lambda x: loop(x, 0),
    "slim_linear": linear_pair,
    "slim_linear_narrow": lambda x: linear_pair(x, round_type=1),
    "slim_linear_weights": lambda x: linear_pair(x, weights=True),
    "slim_frozen": lambda x: frozen(x, "moving_average_abs_max"),
    "slim_frozen_range": lambda x: frozen(x, "range_abs_max"),
    "slim_trained": lambda x: trained(x, "fake_quantize_dequantize_abs_max"),
    "slim_trained_channels": lambda x: trained(
        x, "fake_channel_wise_quantize_dequantize_abs_max", quant_axis=1
    ),
}
for padded in (False, True):
    for labelled in (False, True):
        CASES[f"sequence_crf_{padded:d}{labelled:d}"] = lambda x, a=padded, b=labelled: crf(x, a, b)
