"""What follows from a model and its inputs' types, without the inputs' values."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from tensortap.ops.tensors import Array, DType, Shape, TensorType
from tensortap.pipeline.ir.graph import Node


@dataclass(slots=True)
class Facts:
    """A tensor whose shape depends on data has no entry in `shapes`.

    The `static` tensors do not depend on the inputs' values, and the small ones have `values`.
    """

    dtypes: dict[str, DType] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    values: dict[str, Array] = field(default_factory=dict)
    static: set[str] = field(default_factory=set)

    def type_of(self, name: str) -> TensorType:
        return TensorType(self.shapes[name], self.dtypes[name])

    def operands(
        self, arguments: Sequence[str | Array | None], settings: Container[int]
    ) -> list[TensorType | DType | Array | None]:
        """A kernel's arguments as its rules take them: the most that is known of each."""

        def known(position: int, name: str) -> TensorType | DType | Array:
            if position in settings and name in self.values:
                return self.values[name]
            return self.type_of(name) if name in self.shapes else self.dtypes[name]

        return [known(at, x) if isinstance(x, str) else x for at, x in enumerate(arguments)]

    def is_folded(self, node: Node) -> bool:
        return all(name in self.values for name in node.outputs if name)
