"""What a summary's rows say whatever the values are. A warm run does not work it out again."""

import functools
import weakref
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tensortap.ops.tensors import FLOAT32, DType, Shape, TensorType
from tensortap.pipeline.plan import Plan
from tensortap.pipeline.statistics import is_quantized

_LITE_TYPES = {"float32": "float", "float64": "double"}
_Types = Mapping[str, TensorType]


class Heading(NamedTuple):
    """`origin` has a row's fields up to `live`, and `form` its shape, dtype and bytes."""

    name: str
    layer: str
    origin: tuple[str, str | None, str, str, str, str, bool, str, tuple[int, int]]
    form: tuple[Shape, str | None, int]
    quantized: bool


_latest = weakref.WeakKeyDictionary[Plan, tuple[_Types, list[Heading]]]()


def headings(plan: Plan, types: _Types) -> list[Heading]:
    """`types` are those of the tensors that a run wrote, which may depend on its data."""
    latest = _latest.get(plan)
    if latest is None or latest[0] != types:
        latest = _latest[plan] = types, [*_headings(plan, types)]
    return latest[1]


def _headings(plan: Plan, types: _Types) -> Iterator[Heading]:
    foreign = {node for node, binding in plan.bindings.items() if not binding.native}
    for layer in plan.graph.layers:
        first = next(filter(None, map(types.get, layer.outputs)), None)
        kernel = f"{layer.op}:{layer.kernel_place or _place(first)}"
        native = foreign.isdisjoint(layer.nodes)
        for name in layer.outputs:
            (buffer, alias, live), kind = plan.slots[name], types.get(name)
            place = (None if kind else layer.unused_place) or layer.output_place or _place(kind)
            origin = name, alias, layer.name, layer.op, kernel, place, native, buffer, live
            form = (kind.shape, _name(kind.dtype), kind.nbytes) if kind else ((), None, 0)
            yield Heading(name, layer.name, origin, form, bool(kind and is_quantized(kind.dtype)))


def _place(kind: TensorType | None) -> str:
    """Paddle-Lite's target/precision/layout."""
    name = _name(kind.dtype if kind else FLOAT32)
    return f"host/{_LITE_TYPES.get(name, f'{name}_t' if 'int' in name else name)}/NCHW"


@functools.cache
def _name(dtype: DType) -> str:
    return dtype.name  # NumPy works this out anew each time
