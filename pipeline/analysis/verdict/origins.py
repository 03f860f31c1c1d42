"""What a graph tells of its outputs: which tensors were joined to make each, and of what kind."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.dispatch.binding import as_outputs
from tensortap.pipeline.ir.graph import Node
from tensortap.pipeline.planner.plan import Plan

Kind = Literal["values", "probabilities", "logits", "indices", "detections", "counts"]

_CONVERSIONS = {"Cast", "CastLike", "Convert", "DequantizeLinear", "Identity", "QuantizeLinear"}
_MOVES = {"Concat", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose"}
_MOVES |= {"Unsqueeze"}
_KINDS: dict[str, Kind] = {"Sigmoid": "probabilities", "Softmax": "probabilities"}
_KINDS |= {"Gemm": "logits", "LogSoftmax": "logits"}
_INDEX_TYPES = ("bool", "int32", "int64", "uint32", "uint64")
_MAX_SOURCES = 32  # more are the steps of a sequence, too small to be judged one by one


class Source(NamedTuple):
    name: str | None = None
    kind: Kind = "values"


@dataclass(frozen=True, slots=True)
class Origin:
    """With several `sources`, `labels` has the number of each value's."""

    sources: tuple[Source, ...]
    labels: Array | None = None


UNKNOWN = Origin((Source(),))  # as of a device's dump


def is_index_type(dtype: np.dtype[np.generic]) -> bool:
    """Narrower integers are more often pixels or quantized values."""
    return dtype.name in _INDEX_TYPES


_known = weakref.WeakKeyDictionary[Plan, dict[str, Origin]]()


def origins(plan: Plan) -> dict[str, Origin]:
    if plan not in _known:
        nodes = enumerate(node for _, node in plan.graph.nodes())
        writers = {name: (at, node) for at, node in nodes for name in node.outputs}
        _known[plan] = {name: _origin(plan, writers, name) for name in plan.graph.outputs}
    return _known[plan]


def _origin(plan: Plan, writers: dict[str, tuple[int, Node]], output: str) -> Origin:
    """Walks back to the sources, and then sends their numbers through the same kernels."""
    passed, ends, waiting = dict[int, Node](), dict[str, None](), [output]
    while waiting:
        at, node = writers.get(name := waiting.pop(), (0, None))
        if node is None or not (carried := [*_carried(plan, node)]):
            ends[name] = None
        elif at not in passed:
            passed[at] = node
            waiting += reversed(carried)
    sources = tuple(Source(name, _kind(plan, name, writers.get(name), output)) for name in ends)
    if len(sources) == 1 or len(sources) > _MAX_SOURCES:
        kinds = {source.kind for source in sources}
        return Origin((Source(None, kinds.pop() if len(kinds) == 1 else "values"),))
    labels = {n: np.broadcast_to(np.int8(k), plan.facts.shapes[n]) for k, n in enumerate(ends)}
    for _, node in sorted(passed.items()):
        carried, binding = [*_carried(plan, node)], plan.bindings[node]
        arguments = (
            (labels if x in carried else plan.facts.values)[x] if isinstance(x, str) else x
            for x in binding.arguments
        )
        moved = labels[carried[0]] if node.op in _CONVERSIONS else binding.function(*arguments)
        labels |= zip(node.outputs, as_outputs(moved), strict=False)
    return Origin(sources, labels[output])


def _carried(plan: Plan, node: Node) -> Iterator[str]:
    """The inputs whose values the node only moves or converts, if the plan knows where to."""
    facts, count = plan.facts, len(node.inputs) if node.op == "Concat" else 1
    data, settings = node.inputs[:count], filter(None, node.inputs[count:])
    is_known = all(name in facts.shapes for name in data) and all(
        n in facts.values for n in settings
    )
    if node.op in _CONVERSIONS or (node.op in _MOVES and is_known and not node.domain):
        yield from data


def _kind(plan: Plan, name: str, writer: tuple[int, Node] | None, output: str) -> Kind:
    """Labels may be cast to floats on their way to the output, or computed as floats."""
    op = writer[1].op if writer else ""
    if writer and op == "Detections":
        return "detections" if name == writer[1].outputs[0] else "counts"
    is_index = any(is_index_type(plan.facts.dtypes[x]) for x in (name, output))
    is_index &= not op.endswith("Integer")  # which gives sums of products
    return "indices" if is_index else _KINDS.get(op, "values")
