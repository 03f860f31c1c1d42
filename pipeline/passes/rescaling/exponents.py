"""Chooses every tensor's power of two at once, as an integer linear program.

The operators give the equations. Each bit by which a tensor lies outside its range has a cost, and
so has each bit by which a weight is changed, so the model changes only where that buys range.
"""

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import ml_dtypes

from tensortap.ops.formats.floats import FloatFormat
from tensortap.pipeline.ir.flow import scopes
from tensortap.pipeline.ir.graph import Graph, Node
from tensortap.pipeline.passes.rescaling.homogeneity import OUT, homogeneity, squares
from tensortap.pipeline.passes.rescaling.magnitudes import Magnitude, divisor_of, inner_peaks
from tensortap.pipeline.passes.rescaling.solver import Bound, minimise

_HEADROOM_BITS = 2  # for inputs that were not among the samples
_FOOTROOM_BITS = 6  # between a tensor's typical value and the subnormals
_MAX_EXPONENT = 60  # of a factor, so that float32 holds its square
_MAX_EPSILON = 1e-3


class Read(NamedTuple):
    """One input of one node."""

    node: Node
    position: int


# A tensor's name, or a read that may have another exponent than its tensor.
Key: TypeAlias = str | Read


class _Cost(IntEnum):
    """For each bit. A scalar may be part of what a converter fuses, such as a GELU."""

    WEIGHT = 1
    NO_HEADROOM = 50
    SCALAR = 500
    NEW_LAYER = 2_000
    SUBNORMAL = 10_000
    NEAR_OVERFLOW = 20_000
    OUT_OF_RANGE = 200_000


def choose_exponents(
    graph: Graph, magnitudes: Mapping[str, Magnitude], form: FloatFormat
) -> dict[Key, int]:
    """Those of the tensors, and of the reads that have their own. Any other is zero.

    A tensor that is not in `magnitudes` keeps its scale. A Mul is added only before a square, and
    only if the weights alone leave some tensor at risk.
    """
    program = _Program(graph, magnitudes, form, may_add_layers=False)
    exponents = program.solve()
    if any(b.cost >= _Cost.SUBNORMAL and b.excess(exponents) > 0 for b in program.bounds):
        return _Program(graph, magnitudes, form, may_add_layers=True).solve()
    return exponents


class _Program:
    def __init__(
        self,
        graph: Graph,
        magnitudes: Mapping[str, Magnitude],
        form: FloatFormat,
        may_add_layers: bool,
    ) -> None:
        self.graph, self.magnitudes = graph, magnitudes
        self.equations, self.bounds = list[Mapping[Key, int]](), list[Bound[Key]]()
        limits = ml_dtypes.finfo(form.dtype)
        self._top, self._normal = math.log2(form.largest), math.log2(limits.smallest_normal)
        self._bottom = math.log2(limits.smallest_subnormal)
        self._pin([*(given.name for given in graph.inputs), *graph.outputs])
        bodies, nodes = scopes(graph), (node for _, node in graph.nodes())
        squared = {x.inputs[0] for x in nodes if may_add_layers and squares(x, graph.weights)}
        for layer, node in graph.nodes():
            self._add_node(node, () if layer in bodies or node.domain else squared)

    def solve(self) -> dict[Key, int]:
        return minimise(self.equations, self.bounds, _MAX_EXPONENT)

    def _add_node(self, node: Node, may_multiply: Container[str]) -> None:
        equations, blind, addends = homogeneity(node, self.graph.weights)
        keys: dict[int, Key] = {OUT - at: name for at, name in enumerate(node.outputs) if name}
        for at, name in enumerate(node.inputs):
            if name in self.graph.weights:
                keys[at] = self._weight(Read(node, at), at in addends)
            elif name:
                first = Read(node, node.inputs.index(name))  # a square takes one factor
                keys[at] = self._multiplied(first) if name in may_multiply else name
        for equation in equations:
            terms = Counter[Key]()
            for operand, coefficient in equation.items():
                terms[keys.get(operand, "")] += coefficient
            self.equations.append(terms)
        self._pin(keys[at] for at in keys.keys() - set(blind).union(*equations))
        self._pin(n for n in node.inputs + node.outputs if n and n not in self.magnitudes)
        for name in filter(self.magnitudes.__contains__, node.outputs):
            self._keep_below(name, self.magnitudes[name].peak)
            self._keep_above(name, self.magnitudes[name].rms)
        if node.inputs:
            for operand, peak, power in inner_peaks(node, self.graph.weights, self.magnitudes):
                self._leave_headroom(keys[operand], peak, power)
        divisor = divisor_of(node)
        if divisor is not None and (seen := self.magnitudes.get(node.inputs[divisor])):
            least = seen.least + node.attributes.get("epsilon", 0)
            has_digits = least >= 2 ** (self._bottom + _FOOTROOM_BITS)  # enough for an extreme
            self._keep_above(keys[divisor], max(least, 2**self._normal) if has_digits else least)

    def _weight(self, read: Read, is_addend: bool) -> Key:
        """Exporters share a scalar between unrelated nodes, so each may have its own."""
        name = read.node.inputs[read.position]
        if (seen := self.magnitudes.get(name)) is None:
            return name
        if not seen.peak:
            return read  # zeros and infinities are the same at any scale
        key = read if seen.size == 1 else name
        is_epsilon = seen.size == 1 and is_addend and seen.peak < _MAX_EPSILON
        self._charge({key: 1}, _Cost.WEIGHT if seen.size > 1 or is_epsilon else _Cost.SCALAR)
        self._keep_below(key, seen.peak)
        if not is_addend:
            self._keep_above(key, seen.rms)
        elif is_epsilon and (bits := math.log2(seen.peak)) >= self._bottom:
            self._at_least(key, self._bottom - bits, _Cost.SUBNORMAL)
        return key

    def _multiplied(self, read: Read) -> Key:
        """The output of a Mul that may be put in front of the node."""
        name = read.node.inputs[read.position]
        if (seen := self.magnitudes.get(name)) is None or not seen.peak:
            return name
        self._charge({read: 1, name: -1}, _Cost.NEW_LAYER)
        for sign in (1, -1):  # its constant has to fit too
            self.bounds.append(Bound({read: sign, name: -sign}, -self._normal, _Cost.OUT_OF_RANGE))
        self._at_most(read, self._top - math.log2(seen.peak), _Cost.OUT_OF_RANGE)
        self._at_least(read, min(0, self._normal - math.log2(seen.rms)), _Cost.SUBNORMAL)
        return read

    def _keep_below(self, key: Key, peak: float) -> None:
        if peak:
            self._leave_headroom(key, peak)
            self._at_most(key, self._top - math.log2(peak), _Cost.OUT_OF_RANGE)

    def _leave_headroom(self, key: Key, peak: float, power: int = 1) -> None:
        if peak:
            room = self._top - math.log2(peak)
            cost = _Cost.NEAR_OVERFLOW if room < 1 else _Cost.NO_HEADROOM
            self._at_most(key, (room - _HEADROOM_BITS) / power, cost)
            if room >= 1:
                self._at_most(key, (room - 1) / power, _Cost.NEAR_OVERFLOW)

    def _keep_above(self, key: Key, typical: float) -> None:
        """What is small but normal is left so, and only kept from shrinking."""
        if 0 < typical < math.inf:
            bits = math.log2(typical)
            wanted = self._normal + _FOOTROOM_BITS - bits
            self._at_least(
                key, min(wanted, 0) if bits >= self._normal else wanted, _Cost.NO_HEADROOM
            )
            self._at_least(key, self._normal - bits, _Cost.SUBNORMAL)
            self._at_least(key, self._bottom + _HEADROOM_BITS - bits, _Cost.OUT_OF_RANGE)

    def _at_most(self, key: Key, exponent: float, cost: _Cost) -> None:
        self.bounds.append(Bound({key: 1}, math.floor(exponent), cost))

    def _at_least(self, key: Key, exponent: float, cost: _Cost) -> None:
        self.bounds.append(Bound({key: -1}, -math.ceil(exponent), cost))

    def _charge(self, change: Mapping[Key, int], cost: _Cost) -> None:
        for sign in (1, -1):
            self.bounds.append(Bound({key: sign * n for key, n in change.items()}, 0, cost))

    def _pin(self, keys: Iterable[Key]) -> None:
        self.equations += ({key: 1} for key in keys)
