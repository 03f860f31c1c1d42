"""Which ops do the same job under the names of ONNX, Paddle and Paddle-Lite."""

import functools
import re

CONVERSION = "conversion"

_MEMBERS = {
    "conv": "Conv FusedConv conv2d conv3d depthwise_conv2d",
    "deconv": "ConvTranspose conv2d_transpose depthwise_conv2d_transpose",
    "matmul": "Gemm FusedGemm FusedMatMul fc mul",
    "pool": "AveragePool GlobalAveragePool GlobalMaxPool MaxPool pool2d",
    "resize": "Upsample bicubic_interp bilinear_interp linear_interp nearest_interp",
    "batchnorm": "BatchNormalization",
    "layernorm": "LayerNormalization",
    "instancenorm": "InstanceNormalization",
    "gather": "lookup_table embedding",
    "reshape": "Flatten Squeeze Unsqueeze flatten flatten_contiguous_range squeeze unsqueeze",
    "clip": "relu6",
    "product": "Mul elementwise_mul multiply",
    "identity": "assign",
    CONVERSION: "TransData calib calib_once io_copy io_copy_once layout layout_once",
}
_FAMILIES = {op: family for family, ops in _MEMBERS.items() for op in ops.split()}

# The families that a device may fold into the op before them.
ARITHMETIC = frozenset({"add", "sub", "product", "div"})
FOLDABLE = ARITHMETIC | {
    *("batchnorm", "scale", "dropout", "identity", "abs", "clip", "elu", "gelu", "hardsigmoid"),
    *("hardswish", "leakyrelu", "prelu", "relu", "sigmoid", "silu", "swish", "tanh"),
}


@functools.lru_cache(1024)
def family(op: str) -> str:
    """Of a fused op, that of its first member. Paddle's `mul` is not ONNX's `Mul`."""
    plain = re.sub(r"^fusion_|_activation$|_v2$|(?<=[a-z])2$|\+.*", "", op)
    return _FAMILIES.get(plain, plain.removeprefix("elementwise_").replace("_", "").lower())
