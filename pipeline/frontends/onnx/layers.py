"""Turns the nodes of an ONNX graph, and of the graphs inside them, into layers."""

import heapq
import itertools
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.onnx.weights import sparse_source
from tensortap.pipeline.ir.flow import BODY_NAMES, ENTER, FLOW, LOOP_COUNTERS, MAX_NESTING, Body
from tensortap.pipeline.ir.graph import Layer, Node, layer_names
from tensortap.pipeline.ir.onnx_nodes import attribute_value
from tensortap.pipeline.ir.sources import MemorySource, Source, read_whole

ToSource = Callable[[onnx.TensorProto], Source]
Names = ChainMap[str, str]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def subgraphs(proto: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in proto.attribute if attribute.HasField("g"))


class LayerReader:
    """Each Constant becomes a weight. A name that a body repeats gets a number."""

    def __init__(self, opsets: Mapping[str, int], to_source: ToSource) -> None:
        self.opsets, self.to_source = opsets, to_source
        self.weights: dict[str, Source] = {}
        self._layers: list[Layer] = []
        self._taken: set[str] = set()

    def read(self, graph: onnx.GraphProto) -> tuple[Layer, ...]:
        self._taken = _defined(graph)
        self._read_graph(graph, ChainMap(), 0)
        names = layer_names([(layer.name, layer.outputs[0]) for layer in self._layers])
        return tuple(replace(x, name=name) for x, name in zip(self._layers, names, strict=True))

    def _read_graph(self, graph: onnx.GraphProto, names: Names, depth: int) -> None:
        if depth > MAX_NESTING:
            raise UserError(f"Control flow is nested past the limit of {MAX_NESTING} levels.")
        for proto in in_order(graph.node):
            if not any(proto.output):
                raise UserError(f"Node {proto.name!r} ({proto.op_type}) has no output.")
            inputs, outputs = (
                [names.get(n, n) for n in side] for side in (proto.input, proto.output)
            )
            domain = domain_of(proto.domain)
            if proto.op_type == "Constant" and not domain:
                self.weights[outputs[0]] = self._constant(proto)
                continue
            while not outputs[-1]:
                outputs.pop()
            attributes = {a.name: self._attribute(a) for a in proto.attribute}
            opset = self.opsets.get(domain, 1)
            node = Node(proto.op_type, tuple(inputs), tuple(outputs), opset, attributes, domain)
            if any(subgraphs(proto)) or (proto.op_type in BODY_NAMES and not domain):
                node = self._control(proto.name or outputs[0], node, names, depth)
            self._add(proto.name, proto.op_type, node)
        self.weights |= {names.get(t.name, t.name): self.to_source(t) for t in graph.initializer}
        for sparse in graph.sparse_initializer:
            self.weights[names.get(sparse.values.name, sparse.values.name)] = self._sparse(sparse)

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        if external_data_helper.uses_external_data(attribute.t):
            return read_whole(self.to_source(attribute.t))
        return attribute_value(attribute)

    def _sparse(self, tensor: onnx.SparseTensorProto) -> Source:
        values, indices = self.to_source(tensor.values), self.to_source(tensor.indices)
        return sparse_source(values, indices, tuple(tensor.dims))

    def _add(self, name: str, op: str, node: Node) -> None:
        self._layers.append(Layer(name, op, (node,), tuple(filter(None, node.outputs))))

    def _control(self, label: str, node: Node, outer: Names, depth: int) -> Node:
        attributes, inputs, first = dict(node.attributes), list(node.inputs), len(self._layers)
        graphs = [attributes.pop(key, None) for key in BODY_NAMES.get(node.op, ("",))]
        if not all(isinstance(g, onnx.GraphProto) for g in graphs) or (
            node.op == "Scan" and node.opset < 9
        ):
            raise UserError(f"Layer {label!r} is a form of {node.op!r} that is not supported.")
        bodies = []
        for graph in graphs:
            _check_arity(label, node, graph)
            names = outer.new_child({name: self._fresh(name) for name in sorted(_defined(graph))})
            if graph.input:
                looping = node.op == "Loop"
                entered = tuple(names[info.name] for info in graph.input)
                leading = {"leading": LOOP_COUNTERS if looping else ()}
                entry = Node(ENTER, node.inputs[2 * looping :], entered, 1, leading, FLOW)
                self._add(f"{label}/inputs", f"{node.op}Inputs", entry)
            self._read_graph(graph, names, depth + 1)
            written = frozenset(names.maps[0].values()).difference(self.weights)
            bodies.append(
                Body(written, range(len(inputs), len(inputs) + len(graph.output)), depth + 1)
            )
            inputs += [names.get(info.name, info.name) for info in graph.output]
        inner = self._layers[first:]
        own = {name for layer in inner for name in layer.outputs}
        read = dict.fromkeys(name for layer in inner for name in layer.inputs)
        inputs += [name for name in read if name not in own and name not in self.weights]
        attributes["bodies"] = tuple(bodies)
        return replace(node, inputs=tuple(inputs), attributes=attributes, domain=FLOW)

    def _fresh(self, name: str) -> str:
        numbered = (f"{name}#{number}" for number in itertools.count(len(self._layers)))
        chosen = next(n for n in itertools.chain([name], numbered) if n not in self._taken)
        self._taken.add(chosen)
        return chosen

    def _constant(self, proto: onnx.NodeProto) -> Source:
        for attribute in proto.attribute:
            if attribute.name == "value":
                return self.to_source(attribute.t)
            if attribute.name == "sparse_value":
                return self._sparse(attribute.sparse_tensor)
            if attribute.name.startswith(("value_float", "value_int")):
                dtype = np.float32 if "float" in attribute.name else np.int64
                return MemorySource(np.array(attribute_value(attribute), dtype))
        raise UserError(f"The constant {proto.output[0]!r} is not a tensor of numbers.")


def _check_arity(label: str, node: Node, body: onnx.GraphProto) -> None:
    given = len(node.inputs) if node.op != "If" else len(node.inputs) - 1
    results = len(body.output) - (node.op == "Loop")
    if (
        given != len(body.input)
        or results < len(node.outputs)
        or not all(x.name for x in body.input)
    ):
        raise UserError(f"The body of layer {label!r} does not fit its inputs and outputs.")


def _defined(graph: onnx.GraphProto) -> set[str]:
    sparse = [tensor.values for tensor in graph.sparse_initializer]
    named = (x.name for entries in (graph.input, graph.initializer, sparse) for x in entries)
    return {*named, *(name for proto in graph.node for name in proto.output)} - {""}


def _needed(proto: onnx.NodeProto) -> set[str]:
    needed = set(proto.input)
    for graph in subgraphs(proto):
        inside = {info.name for info in graph.output}.union(*map(_needed, graph.node))
        needed |= inside - _defined(graph)
    return needed


def in_order(protos: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Writers ahead of their readers, and otherwise in the file's order."""
    writers = {name: at for at, proto in enumerate(protos) for name in proto.output if name}
    waiting = [{writers[name] for name in _needed(proto) if name in writers} for proto in protos]
    readers = defaultdict[int, list[int]](list)
    for at, awaited in enumerate(waiting):
        for writer in awaited:
            readers[writer].append(at)
    ready, ordered = [at for at, awaited in enumerate(waiting) if not awaited], []
    while ready:
        done = heapq.heappop(ready)
        ordered.append(protos[done])
        for reader in readers[done]:
            waiting[reader].remove(done)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if stuck := next((proto for proto, left in zip(protos, waiting, strict=True) if left), None):
        raise UserError(f"The graph has a cycle, at or before the tensor {stuck.output[0]!r}.")
    return ordered
