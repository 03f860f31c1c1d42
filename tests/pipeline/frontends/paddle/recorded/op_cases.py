"""Cases of the ops and attributes that only Paddle 1 wrote, and of the sequence ops."""

import paddle

ROWS = [[0, 2, 2, 5]]
NESTED = [[0, 1, 3], [0, 2, 2, 5]]


def op(kind, inputs, outputs="Out", dtype="float32", **attributes):
    """Append an op, and return its first output."""
    helper = paddle.base.layer_helper.LayerHelper(kind)
    made = {slot: helper.create_variable_for_type_inference(dtype) for slot in outputs.split()}
    inputs = inputs if isinstance(inputs, dict) else {"X": inputs}
    helper.append_op(type=kind, inputs=inputs, outputs=made, attrs=attributes)
    return next(iter(made.values()))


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
