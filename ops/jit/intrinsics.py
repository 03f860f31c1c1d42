"""What teaches Numba the type of a vector, and a primitive that is written in LLVM's terms."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{lanes} x {dtype}")


@extending.register_model(VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, models: Any, kind: VectorType) -> None:
        held = ir.VectorType(models.lookup(kind.dtype).get_value_type(), kind.lanes)
        super().__init__(models, kind, held)  # type: ignore[no-untyped-call]


class Call:
    """A call of a primitive, while its instructions are written."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.signature = context, builder, signature
        self.values, self.result = values, context.get_value_type(signature.return_type)

    def spread(self, position: int, kind: VectorType) -> Any:
        """An argument as a vector. A number fills every lane."""
        value, given = self.values[position], self.signature.args[position]
        if isinstance(given, VectorType):
            return value
        number = self.context.cast(self.builder, value, given, kind.dtype)
        unset = self.context.get_value_type(kind)(ir.Undefined)
        return self.shuffle(self.builder.insert_element(unset, number, INT32(0)), [0] * kind.lanes)

    def shuffle(self, vector: Any, lanes: list[int]) -> Any:
        order = ir.VectorType(INT32, len(lanes))(lanes)
        return self.builder.shuffle_vector(vector, vector, order)

    def mask(self, position: int, kind: Any) -> Any:
        """True in as many of the first lanes as that argument says."""
        numbers = ir.VectorType(INT32, kind.count)(list(range(kind.count)))
        counts = self.spread(position, VectorType(types.int32, kind.count))
        return self.builder.icmp_signed("<", numbers, counts)

    def llvm(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, values)


def mangled(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def primitive(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`result` maps the arguments' types to the result's, and names the parameters."""

    def define(write: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(result, assigned=())
        def typed(context: Any, *kinds: Any) -> Any:
            return result(context, *kinds)(*kinds), lambda *call: write(Call(*call), *call[-1])

        typed.__name__ = write.__name__
        defined: Callable[..., Any] = extending.intrinsic(prefer_literal=True)(typed)
        return defined

    return define
