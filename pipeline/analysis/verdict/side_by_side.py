"""Runs two models as one graph, so that their tensors are compared as they come, with no dump."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensortap.ops.kernels.registry import op
from tensortap.ops.tensors import Array, DType, TensorType
from tensortap.pipeline.analysis.verdict.cases import Case
from tensortap.pipeline.analysis.verdict.origins import is_index_type
from tensortap.pipeline.dispatch.binding import bind_graph
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.ir.flow import bodies_of
from tensortap.pipeline.ir.graph import Graph, Layer, Node
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import make_plan
from tensortap.pipeline.runtime.block_values import BlockValues
from tensortap.pipeline.stats.deviation import INCOMPARABLE, Deviation

_DOMAIN, _PREFIX = "tensortap.compare", "reference: "
_RESULT = TensorType((len(Deviation._fields) + 1,), np.dtype(np.float64))


class Difference(NamedTuple):
    """`differing` counts the unequal values of tensors of integers."""

    deviation: Deviation
    differing: int = 0

    @classmethod
    def of(cls, reference: Array, other: Array, is_discrete: bool) -> "Difference":
        if reference.size != other.size:
            return cls(INCOMPARABLE)
        reference, other = reference.ravel(), other.ravel()
        differing = int(np.count_nonzero(reference != other)) if is_discrete else 0
        return cls(Deviation.of(reference, other), differing)

    def merge(self, following: "Difference") -> "Difference":
        return Difference(
            self.deviation.merge(following.deviation), self.differing + following.differing
        )


# As settings, since reading a value must not make it one that is rounded.
@op("Difference", domain=_DOMAIN, settings=("reference", "other"), types=lambda *_: (_RESULT,))
def _difference(reference: Array, other: Array) -> Array:
    deviation, differing = Difference.of(reference, other, is_index_type(other.dtype))
    return np.array([*deviation, differing], _RESULT.dtype)


def _tap(seen: BlockValues, _: tuple[DType, ...]) -> Difference:
    *sums, differing = seen.values[0].tolist()
    fields = (type(default)(x) for x, default in zip(sums, Deviation(), strict=True))
    return Difference(Deviation._make(fields), int(differing))


def differences(
    reference: Case, other: Case, pairs: Mapping[str, str], numerics: Numerics, executor: Executor
) -> dict[str, Difference]:
    """`pairs` has the reference's tensor for each of `other`. The reference is in float32."""
    ours, theirs = _prefixed(reference.plan.graph), other.plan.graph
    feeds = {**{_PREFIX + name: x for name, x in reference.feeds.items()}, **other.feeds}
    layers = tuple(_interleaved(ours, theirs, pairs))
    graph = Graph(
        ours.inputs + theirs.inputs, theirs.outputs, layers, {**ours.weights, **theirs.weights}
    )
    types = {name: TensorType.of(x) for name, x in feeds.items()}
    plan = make_plan(graph, bind_graph(graph), types, other.plan.parallelism)
    numerics = numerics.keeping(layer.name for layer in ours.layers)
    taps = dict.fromkeys(map(_result_of, pairs), _tap)
    found = execute(plan, feeds, [numerics], taps, executor).records.tensors
    return {name: found[_result_of(name)] for name in pairs}


def _interleaved(ours: Graph, theirs: Graph, pairs: Mapping[str, str]) -> Iterator[Layer]:
    """The reference runs just as far ahead as the next pair needs."""
    steps, done = {name: at for at, layer in enumerate(ours.layers) for name in layer.outputs}, 0
    for layer in theirs.layers:
        yield layer
        for name in filter(pairs.__contains__, layer.outputs):
            partner, result = _PREFIX + pairs[name], _result_of(name)
            yield from ours.layers[done : steps[partner] + 1]
            done = max(done, steps[partner] + 1)
            node = Node("Difference", (partner, name), (result,), 1, domain=_DOMAIN)
            yield Layer(result, node.op, (node,), (result,), rounds=False)
    yield from ours.layers[done:]


def _prefixed(graph: Graph) -> Graph:
    tensors = (*graph.weights, *(x.name for x in graph.inputs))
    written = (name for layer in graph.layers for name in (*layer.written, *layer.outputs))
    names = {name: _PREFIX + name for name in (*tensors, *written)}

    def with_bodies(node: Node) -> Node:
        bodies = [
            replace(b, tensors=frozenset(_PREFIX + n for n in b.tensors)) for b in bodies_of(node)
        ]
        return replace(node, attributes={**node.attributes, "bodies": bodies}) if bodies else node

    layers = (
        replace(layer, name=_PREFIX + layer.name, nodes=tuple(map(with_bodies, layer.nodes)))
        for layer in graph.layers
    )
    return Graph(
        tuple(replace(given, name=names[given.name]) for given in graph.inputs),
        (),
        tuple(layer.renamed(names) for layer in layers),
        {names[name]: source for name, source in graph.weights.items()},
    )


def _result_of(name: str) -> str:
    return f"difference: {name}"
