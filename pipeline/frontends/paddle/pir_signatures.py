"""Paddle 3's ops in ProgramDesc's terms, so that one translation serves both."""

from collections.abc import Mapping
from typing import NamedTuple


class Signature(NamedTuple):
    """The translation, the slot of each operand and result, and attributes' older names.

    An operand in lower case is one that ProgramDesc has as an attribute.
    """

    kind: str
    operands: list[str]
    results: list[str]
    renamed: Mapping[str, str]


def _as(kind: str, operands: str = "X", results: str = "Out", /, **renamed: str) -> Signature:
    return Signature(kind, operands.split(), results.split(), renamed)


_BINARY = {
    "add": "elementwise_add",
    "subtract": "elementwise_sub",
    "multiply": "elementwise_mul",
    "divide": "elementwise_div",
    "maximum": "elementwise_max",
    "minimum": "elementwise_min",
    "remainder": "elementwise_mod",
    "floor_divide": "elementwise_floordiv",
}
_BINARY_AS_BEFORE = (
    *("bmm", "elementwise_pow", "equal", "not_equal"),
    *("greater_equal", "greater_than", "less_equal", "less_than"),
    *(f"{kind}_{name}" for kind in ("bitwise", "logical") for name in ("and", "or", "xor")),
)
_REDUCTIONS = ("all", "any", "max", "mean", "min", "prod", "sum")
_CONVOLUTIONS = ("conv2d", "conv3d", "depthwise_conv2d")
_INTERPOLATIONS = ("bicubic", "bilinear", "linear", "nearest", "trilinear")

_SIGNATURES = {
    **{name: _as(name, "X Y") for name in _BINARY_AS_BEFORE},
    **{name: _as(kind, "X Y") for name, kind in _BINARY.items()},
    **{
        name: _as(f"reduce_{name}", "X dim", axis="dim", keepdim="keep_dim") for name in _REDUCTIONS
    },
    **{name: _as(name, "Input Filter") for name in _CONVOLUTIONS},
    **{
        f"{name}_transpose": _as(f"{name}_transpose", "Input Filter output_size")
        for name in _CONVOLUTIONS
    },
    **{
        f"{name}_interp": _as(f"{name}_interp_v2", "X OutSize SizeTensor Scale")
        for name in _INTERPOLATIONS
    },
    "amax": _as("reduce_max", axis="dim", keepdim="keep_dim"),
    "amin": _as("reduce_min", axis="dim", keepdim="keep_dim"),
    "add_n": _as("sum"),
    "arange": _as("range", "Start End Step"),
    "argmax": _as("arg_max", "X axis"),
    "argmin": _as("arg_min", "X axis"),
    "argsort": _as("argsort", "X", "Out Indices"),
    "batch_norm": _as("batch_norm", "X Mean Variance Scale Bias"),
    "box_coder": _as("box_coder", "PriorBox PriorBoxVar TargetBox", "OutputBox"),
    "cast": _as("cast", dtype="out_dtype"),
    "clip": _as("clip", "X min max"),
    "concat": _as("concat", "X axis"),
    "cumsum": _as("cumsum", "X axis"),
    "deformable_conv": _as("deformable_conv", "Input Offset Filter Mask"),
    "dropout": _as("dropout", "X Seed dropout_prob", mode="dropout_implementation"),
    "einsum": _as("einsum", "Operands"),
    "embedding": _as("lookup_table_v2", "Ids W"),
    "expand": _as("expand_v2", "X shape"),
    "expand_as": _as("expand_as_v2", "X Y"),
    "flatten": _as("flatten_contiguous_range"),
    "frobenius_norm": _as("frobenius_norm", "X axis"),
    "full": _as("fill_constant"),
    "full_int_array": _as("assign_value", value="values"),
    "full_like": _as("fill_any_like", "X value"),
    "full_with_tensor": _as("fill_constant", "value shape"),
    "gather": _as("gather", "X Index axis"),
    "gather_nd": _as("gather_nd", "X Index"),
    "grid_sample": _as("grid_sampler", "X Grid"),
    "group_norm": _as("group_norm", "X Scale Bias"),
    "hardshrink": _as("hard_shrink"),
    "hardsigmoid": _as("hard_sigmoid"),
    "hardswish": _as("hard_swish"),
    "hardtanh": _as("brelu"),
    "index_sample": _as("index_sample", "X Index"),
    "index_select": _as("index_select", "X Index", axis="dim"),
    "instance_norm": _as("instance_norm", "X Scale Bias"),
    "isfinite": _as("isfinite_v2"),
    "isinf": _as("isinf_v2"),
    "isnan": _as("isnan_v2"),
    "layer_norm": _as("layer_norm", "X Scale Bias"),
    "leaky_relu": _as("leaky_relu", negative_slope="alpha"),
    "masked_select": _as("masked_select", "X Mask"),
    "matmul": _as("matmul_v2", "X Y", transpose_x="trans_x", transpose_y="trans_y"),
    "max_pool2d_with_index": _as("max_pool2d_with_index", kernel_size="ksize"),
    "matrix_nms": _as("matrix_nms", "BBoxes Scores", "Out Index RoisNum"),
    "multiclass_nms3": _as("multiclass_nms3", "BBoxes Scores RoisNum", "Out Index NmsRoisNum"),
    "nonzero": _as("where_index", "Condition"),
    "numel": _as("size", "Input"),
    "one_hot": _as("one_hot_v2", "X depth"),
    "pad": _as("pad", "X pad_value"),
    "pad3d": _as("pad3d", "X paddings", pad_value="value"),
    "pool2d": _as("pool2d", "X ksize"),
    "pool3d": _as("pool3d", "X ksize", kernel_size="ksize"),
    "pow": _as("pow", y="factor"),
    "prelu": _as("prelu", "X Alpha"),
    "print": _as("print", "In"),
    "prior_box": _as("prior_box", "Input Image", "Boxes Variances"),
    "reshape": _as("reshape2", "X shape"),
    "rnn": _as("rnn", "Input PreState WeightList SequenceLength Seeds", "Out DropoutState State"),
    "roi_align": _as("roi_align", "X ROIs RoisNum"),
    "roll": _as("roll", "X shifts"),
    "round": _as("round_to_even"),
    "scale": _as("scale", "X scale"),
    "set_value": _as("set_value", "Input starts ends steps"),
    "set_value_with_tensor": _as("set_value", "Input ValueTensor starts ends steps"),
    "shape": _as("shape", "Input"),
    "shape64": _as("shape", "Input"),
    "slice": _as("slice", "Input starts ends"),
    "softshrink": _as("softshrink", threshold="lambda"),
    "split": _as("split", "X sections axis"),
    "split_with_num": _as("split", "X axis"),
    "squeeze": _as("squeeze2", "X axes"),
    "strided_slice": _as("strided_slice", "Input starts ends strides"),
    "take_along_axis": _as("take_along_axis", "Input Index", axis="Axis"),
    "tile": _as("tile", "X repeat_times"),
    "topk": _as("top_k_v2", "X k", "Out Indices"),
    "transpose": _as("transpose2", perm="axis"),
    "unsqueeze": _as("unsqueeze2", "X axes"),
    "where": _as("where", "Condition X Y"),
    "yolo_box": _as("yolo_box", "X ImgSize", "Boxes Scores"),
}


def signature_of(name: str) -> Signature:
    """The ops that are not listed kept their name, and take one tensor."""
    return _SIGNATURES.get(name) or _as(name)
