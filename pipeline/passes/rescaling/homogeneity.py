"""How each operator passes on a factor.

Let each operand be multiplied by a power of two. The node still computes its own result, times the
output's power, if the exponents meet a few linear equations. For a convolution, the output's is
the sum of the input's and the filters', and the bias has the output's.
"""

from collections.abc import Mapping
from typing import NamedTuple

from tensortap.pipeline.ir.graph import Node
from tensortap.pipeline.ir.sources import Source, read_whole

# An operand is the position of an input. Outputs count down from -1.
OUT = -1
VARIANCE = 4

# Coefficients by operand, of exponents whose sum is zero.
Equation = Mapping[int, int]

SCALE_BLIND_NORMS = frozenset(
    {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"}
)
VIEWS = frozenset(
    {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Tile", "Transpose"}
    | {"Unsqueeze"}
)
_LIKE_FIRST_INPUT = VIEWS.union(
    {"Abs", "CumSum", "Dropout", "LeakyRelu", "Neg", "PRelu", "Relu", "TopK", "Trilu"},
    {"DepthToSpace", "Gather", "GatherElements", "GatherND", "SpaceToDepth"},
    {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"},
    {"GridSample", "Resize", "RoiAlign", "Upsample"},
    {"ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"},
)
_LIKE_EVERY_INPUT = frozenset({"Add", "Clip", "Concat", "Max", "Mean", "Min", "Sub", "Sum"})
_POWERS = {"Reciprocal": -1.0, "ReduceSumSquare": 2.0, "Sqrt": 0.5}
# Attributes that are values of the tensor, and that would not be scaled with it.
_LEVELS = {"Clip": ("min", "max"), "Pad": ("value",), "Resize": ("extrapolation_value",)}


class Homogeneity(NamedTuple):
    """The node is `blind` to the factor of some inputs. Any other operand must keep its scale.

    `addends` are the inputs that may be tiny beside the output, at no loss.
    """

    equations: tuple[Equation, ...] = ()
    blind: tuple[int, ...] = ()
    addends: tuple[int, ...] = ()


def homogeneity(node: Node, weights: Mapping[str, Source]) -> Homogeneity:
    given = tuple(at for at, name in enumerate(node.inputs) if name)

    def adding(*addends: int, to: tuple[Equation, ...] = ()) -> Homogeneity:
        present = tuple(at for at in addends if at in given)
        return Homogeneity((*to, *({OUT: 1, at: -1} for at in present)), addends=present)

    if node.domain or any(map(node.attributes.get, _LEVELS.get(node.op, ()))):
        return Homogeneity()
    if (power := _power_of(node, weights)) is not None:
        return Homogeneity(({OUT: 2, 0: -int(2 * power)},))
    is_plain = not any(node.outputs[1:]) and not node.attributes.get("training_mode")
    match node.op:
        case op if op in _LIKE_FIRST_INPUT:
            return Homogeneity(({OUT: 1, 0: -1},))
        case op if op in _LIKE_EVERY_INPUT:
            return adding(*given)
        case "Split":
            return Homogeneity(tuple({OUT - at: 1, 0: -1} for at in range(len(node.outputs))))
        case "Pad":
            return adding(0, 2)
        case "Where":
            return adding(1, 2)
        case "Conv" | "ConvTranspose" | "Gemm" | "MatMul" | "Mul":
            return adding(2, to=({OUT: 1, 0: -1, 1: -1},))
        case "Einsum":
            return Homogeneity(({OUT: 1, **dict.fromkeys(given, -1)},))
        case "Div":
            return Homogeneity(({OUT: 1, 0: -1, 1: 1},))
        case "BatchNormalization" if is_plain:
            gain, mean = {OUT: 2, 0: -2, 1: -2, VARIANCE: 1}, {0: 1, 3: -1}
            return adding(2, to=(gain, mean))._replace(addends=(2, 3, VARIANCE))
        case op if op in SCALE_BLIND_NORMS and is_plain:
            return adding(2, to=({OUT: 1, 1: -1},))._replace(blind=(0,))
        case "ArgMax" | "ArgMin" | "LpNormalization" | "Shape" | "Sign" | "Size":
            return Homogeneity(blind=(0,))
    return Homogeneity()


def squares(node: Node, weights: Mapping[str, Source]) -> bool:
    """Whether it takes the square of its first input, as a norm does."""
    if node.op == "Mul":
        return node.inputs[0] == node.inputs[1]
    is_norm = node.op in SCALE_BLIND_NORMS or node.op in ("LpNormalization", "ReduceL2")
    return is_norm or _power_of(node, weights) == 2


def _power_of(node: Node, weights: Mapping[str, Source]) -> float | None:
    """To which the node raises its first input, if that is a multiple of a half."""
    if node.op != "Pow":
        return _POWERS.get(node.op)
    if (exponent := weights.get(node.inputs[1])) is None or exponent.type.size != 1:
        return None
    power = float(read_whole(exponent).item())
    return power if (2 * power).is_integer() else None
