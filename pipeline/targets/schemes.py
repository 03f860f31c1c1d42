"""Integer schemes: the tensors that each runtime needs in int8, and the grids that it allows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tensortap.pipeline.errors import UserError, listing

PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


@dataclass(frozen=True, slots=True)
class Scheme:
    """Every scheme takes the operands of products in int8: weights symmetric, inputs per tensor.

    - `inputs`: the type of the codes of inputs and results.
    - `symmetric`: inputs have zero point 0. `symmetric_pairs`: they do where both are inputs.
    - `per_channel`: the products whose weights have a scale for each output channel.
    - `int32_bias`: the products whose bias has the scale of the input times that of the weights.
    - `results`: the products that have an integer kernel only if their result is in int8 too,
      after the bias and any of `activations`.
    - `others`: further operators that read and write int8. Those in `same_scale` keep one grid
      throughout, and `fixed` has the scale and zero point of those whose result has its own.
    - `weights`: only the weights are quantized, to this type, in blocks.
    """

    name: str
    inputs: str = "int8"
    symmetric: bool = False
    symmetric_pairs: bool = False
    per_channel: frozenset[str] = PRODUCTS
    int32_bias: frozenset[str] = frozenset()
    results: frozenset[str] = frozenset()
    activations: frozenset[str] = frozenset({"Clip", "Relu"})
    others: frozenset[str] = frozenset()
    same_scale: frozenset[str] = frozenset()
    fixed: Mapping[str, tuple[float, int]] = field(default_factory=dict)
    weights: str | None = None


_WITH_BIAS = PRODUCTS - {"MatMul"}
_TFLITE_SAME_SCALE = frozenset(
    {"AveragePool", "Concat", "MaxPool", "Resize"}
    | {"DepthToSpace", "Flatten", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze"}
    | {"Transpose", "Unsqueeze"}
)
_TFLITE_FIXED = {"Sigmoid": (1 / 256, -128), "Softmax": (1 / 256, -128), "Tanh": (1 / 128, 0)}

# On x86 its integer kernels need uint8, and it converts no int8 tensor that has several readers.
ONNXRUNTIME = Scheme("onnxruntime", "uint8", int32_bias=_WITH_BIAS, results=frozenset({"Conv"}))
PADDLE_LITE = Scheme("paddle-lite", symmetric=True)
ASCEND = Scheme(
    "ascend", symmetric_pairs=True, per_channel=frozenset({"Conv"}), int32_bias=_WITH_BIAS
)
TFLITE = Scheme(
    "tflite",
    int32_bias=PRODUCTS,
    results=PRODUCTS,
    others=_TFLITE_SAME_SCALE.union(
        _TFLITE_FIXED,
        {"Add", "Clip", "GlobalAveragePool", "HardSwish", "LeakyRelu", "Mul", "Relu", "Sub"},
    ),
    same_scale=_TFLITE_SAME_SCALE,
    fixed=_TFLITE_FIXED,
)
SCHEMES = (
    Scheme("operands"),
    ONNXRUNTIME,
    Scheme("tensorrt", symmetric=True),
    TFLITE,
    PADDLE_LITE,
    ASCEND,
)


def find_scheme(name: str) -> Scheme:
    known = {scheme.name: scheme for scheme in SCHEMES}
    if name.lower() not in known:
        raise UserError(f"There is no scheme {name!r}. Choose from {listing(known)}.")
    return known[name.lower()]
