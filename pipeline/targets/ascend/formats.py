"""Which formats each operator takes on Ascend. Nodes are judged, so every frontend is served."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensortap.ops.layouts.ascend import FRACTAL_NZ, FRACTAL_Z, NC1HWC0, NDC1HWC0, c0_of
from tensortap.ops.tensors import BFLOAT16, Shape
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Layer, Node
from tensortap.pipeline.targets.ascend.aipp import MAX_CHANNELS

FIVE_D, SIX_D, NZ, FILTERS = NC1HWC0.name, NDC1HWC0.name, FRACTAL_NZ.name, FRACTAL_Z.name


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


_CONVOLUTIONS = _ops("Conv ConvTranspose ConvInteger QLinearConv")
_WINDOWED = _CONVOLUTIONS | _ops("MaxPool AveragePool RoiAlign MaxRoiPool")
_RESIZES = _ops("Resize Upsample")
# The positions of their two matrices.
_PRODUCTS = {"MatMul": (0, 1), "Gemm": (0, 1), "MatMulInteger": (0, 1), "QLinearMatMul": (0, 3)}
_ELEMENTWISE = _ops(
    "Abs Cast CastLike Ceil Celu Clip Cos Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish "
    "Identity LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign "
    "Sqrt Swish Tanh Add Sub Mul Div Pow Min Max Sum PRelu QuantizeLinear DequantizeLinear"
)
# These take a format whose blocked axes they leave alone.
_ALONG_AXES = _ops(
    "ReduceMean ReduceSum ReduceMax ReduceMin GlobalAveragePool GlobalMaxPool Pad "
    "Concat Split Slice"
)
_RANKS = {FIVE_D: (3, 4), SIX_D: (5,), FILTERS: (3, 4), NZ: range(1, 65)}


@dataclass(frozen=True, slots=True)
class FormatRules:
    """`heavy_products` says that matrix products need FRACTAL_NZ."""

    facts: Facts
    heavy_products: bool

    def needed_by(self, layer: Layer) -> str | None:
        """The heavy format without which the layer cannot run."""
        return next(filter(None, map(self._needed, self.working_nodes(layer))), None)

    def takes(self, layer: Layer, heavy: str) -> bool:
        nodes = self.working_nodes(layer)
        return bool(nodes) and all(self._takes(node, heavy) for node in nodes)

    def read_as(self, layer: Layer, heavy: str, tensor: str) -> str | None:
        """How a layer that runs in `heavy` reads one of its inputs. None is plain."""
        for node in filter(self._needed, self.working_nodes(layer)):
            operands = [node.inputs[at] for at in _PRODUCTS.get(node.op, (0,))]
            if tensor in node.inputs and tensor not in operands:
                is_filter = node.op in _CONVOLUTIONS and self.holds(FILTERS, tensor)
                return FILTERS if is_filter else None
        return heavy if self.holds(heavy, tensor) else None

    def holds(self, heavy: str, tensor: str) -> bool:
        """Scalars, indices and tensors whose shapes depend on data stay plain."""
        shape = self.facts.shapes.get(tensor)
        if shape is None or len(shape) not in _RANKS[heavy]:
            return False
        dtype = self.facts.dtypes[tensor]
        return (dtype.kind in "fiu" and dtype.itemsize <= 4) or dtype == BFLOAT16

    def is_image(self, tensor: str) -> bool:
        return len(shape := self._shape(tensor) or ()) == 4 and shape[1] <= MAX_CHANNELS

    def is_row(self, heavy: str | None, tensor: str) -> bool:
        """A 1-D window runs as a 2-D one, between reshapes that no format passes."""
        return heavy == FIVE_D and len(self._shape(tensor) or ()) == 3

    def working_nodes(self, layer: Layer) -> list[Node]:
        """Those that read values on the device. The compiler folds the others."""
        return [
            node
            for node in layer.nodes
            if node.op not in ("Shape", "Size") and self._computed(node.outputs)
        ]

    def _computed(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name and name not in self.facts.static]

    def _needed(self, node: Node) -> str | None:
        if node.op in _PRODUCTS:
            return NZ if self.heavy_products and self.holds(NZ, node.inputs[0]) else None
        if node.op in _WINDOWED:
            return next((f for f in (FIVE_D, SIX_D) if self.holds(f, node.inputs[0])), None)
        if node.op in _RESIZES and self.holds(FIVE_D, node.inputs[0]):
            before, after = self.facts.shapes[node.inputs[0]], self._shape(node.outputs[0])
            return FIVE_D if after is None or before[:2] == after[:2] else None
        return None

    def _shape(self, name: str) -> Shape | None:
        return self.facts.shapes.get(name)

    def _takes(self, node: Node, heavy: str) -> bool:
        results = node.outputs[:1] if node.op == "Dropout" else node.outputs  # not its mask
        tensors = [n for n in self._computed((*node.inputs, *results)) if self._shape(n) != ()]
        if not tensors or not all(
            self.holds(heavy, x) and not self.is_row(heavy, x) for x in tensors
        ):
            return False
        shapes = [self.facts.shapes[name] for name in tensors]
        rank = len(shapes[0])
        if any(len(shape) != rank for shape in shapes):
            return False
        blocked = range(max(rank - 2, 0), rank) if heavy == NZ else (1,)
        untouched = all(shape[axis] == shapes[0][axis] for shape in shapes for axis in blocked)
        if node.op in ("Concat", "Split", "Slice") and heavy != NZ and not untouched:
            c0 = c0_of(self.facts.dtypes[tensors[0]])
            edges = [*(shape[1] for shape in shapes), *self._starts(node)]
            return all(edge % c0 == 0 for edge in edges)
        if node.op == "Softmax":  # before opset 13 it flattens the axes from `axis` on
            return node.opset >= 13 or bool(node.attributes.get("axis", 1) % rank == rank - 1)
        if node.op in ("BatchNormalization", "LayerNormalization"):
            return (heavy == NZ) == (node.op == "LayerNormalization")
        return untouched and (node.op in _ELEMENTWISE or node.op in _ALONG_AXES)

    def _starts(self, node: Node) -> list[int]:
        if node.op != "Slice":
            return []
        if "starts" in node.attributes:
            return list(node.attributes["starts"])
        starts = self.facts.values.get(node.inputs[1])
        return [1] if starts is None else list(starts.flat)
