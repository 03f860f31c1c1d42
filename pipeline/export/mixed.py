"""Rewrites an ONNX model so that it stores what the emulation stores.

Each tensor is written in its layer's type, and cast only for a reader that wants another. So no
cast lies between two kept layers. Every graph, the bodies of control flow too, keeps the types of
its inputs and outputs.
"""

import itertools
from collections import ChainMap, Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensortap.pipeline.diagnosis.wiring import Wiring
from tensortap.pipeline.export.retyping import Retyping, Signature
from tensortap.pipeline.export.weights import WeightWriter
from tensortap.pipeline.frontends.onnx_layers import domain_of, in_order, subgraphs
from tensortap.pipeline.onnx_nodes import attribute_value

_READS_ONLY_THE_SHAPE = ("Shape", "Size")
_WEIGHTS_APART_FROM_INPUTS = 4  # the first IR version in which a weight need not be an input


def mix_precisions(
    model: onnx.ModelProto, wiring: Wiring, keep: Collection[str], weights: WeightWriter
) -> set[str]:
    """Change `model` in place. Returns the operators that its opset has in float32 only.

    `wiring` is that of the same model, with no layers fused.
    """
    layers = wiring.layers
    retyping = Retyping(
        low=helper.np_dtype_to_tensor_dtype(weights.rounding.format.dtype),
        lowered={t for n, x in layers.items() if x.rounded and n not in keep for t in x.writes},
        kept={tensor for name in keep for tensor in layers[name].writes},
        rounded={tensor for layer in layers.values() for tensor in layer.rounded},
        opsets={domain_of(entry.domain): entry.version for entry in model.opset_import},
    )
    # A name that two bodies both use may stand for two types, so its nodes are left as they are.
    uses = Counter(_defined(model.graph))
    codes: dict[str, int] = {
        name: helper.np_dtype_to_tensor_dtype(dtype)
        for name, dtype in wiring.dtypes.items()
        if uses[name] == 1
    }
    _Scope(model.graph, _Job(retyping, weights, codes, set(uses)), None).rewrite()
    model.ir_version = max(model.ir_version, _WEIGHTS_APART_FROM_INPUTS)
    return retyping.unsupported


@dataclass(frozen=True, slots=True)
class _Job:
    """`codes` has the tensors' original types."""

    retyping: Retyping
    weights: WeightWriter
    codes: dict[str, int]
    taken: set[str]

    def fresh(self, name: str, code: int) -> str:
        stem = f"{name}_{helper.tensor_dtype_to_np_dtype(code).name}"
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        chosen = next(name for name in names if name not in self.taken)
        self.taken.add(chosen)
        return chosen


class _Scope:
    """One graph. `versions` names each tensor in each type in which it exists here."""

    def __init__(self, graph: onnx.GraphProto, job: _Job, outer: "_Scope | None") -> None:
        self.graph, self.job, self.outer = graph, job, outer
        self.versions: ChainMap[tuple[str, int], str] = ChainMap()
        self.written_as: dict[str, int] = {}
        if outer:
            self.versions, self.written_as = outer.versions.new_child(), outer.written_as
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.weights |= {node.output[0]: _value(node) for node in graph.node if _is_constant(node)}
        self.stored: dict[tuple[str, int], onnx.TensorProto] = {}
        self.named = set[str]()
        self.nodes: list[onnx.NodeProto] = []

    def rewrite(self) -> None:
        graph = self.graph
        outputs = {info.name for info in graph.output}
        for name in sorted(outputs.intersection(self.weights)):
            self._fetch(name, self._original(name))  # first, so that this version gets the name
        for node in in_order(graph.node):
            if not _is_constant(node):
                self._add(node, outputs)
        for info in graph.output:
            info.name = self._fetch(info.name, self._original(info.name))
        inputs = [info for info in graph.input if self.outer or info.name not in self.weights]
        described = [info for info in graph.value_info if info.name not in self.weights]
        for info in described:
            if info.name in self.written_as and info.name not in outputs:
                info.type.tensor_type.elem_type = self.written_as[info.name]
        del graph.node[:], graph.initializer[:], graph.input[:], graph.value_info[:]
        graph.node.extend(self.nodes)
        graph.initializer.extend(self.stored.values())
        graph.input.extend(inputs)
        graph.value_info.extend(described)

    def _add(self, node: onnx.NodeProto, outputs: Collection[str]) -> None:
        old = new = Signature(*([*map(self._original, side)] for side in (node.input, node.output)))
        if bodies := list(subgraphs(node)):
            for body in bodies:
                _Scope(body, self.job, self).rewrite()
        elif node.op_type in _READS_ONLY_THE_SHAPE:
            new = old._replace(inputs=[self.written_as.get(node.input[0], old.inputs[0])])
        else:
            new = self.job.retyping.apply(node, old)
        node.input[:] = list(map(self._fetch, node.input, new.inputs))
        self.nodes.append(node)
        for at, (name, code) in enumerate(zip(list(node.output), new.outputs, strict=True)):
            original = old.outputs[at]
            if name and code and original and code != original:
                self.written_as[name] = code
                if name in outputs:
                    node.output[at] = self.job.fresh(name, code)
                    self._cast(node.output[at], name, original)
                    self.versions[name, original] = name
                self.versions[name, code] = node.output[at]

    def _fetch(self, name: str, code: int | None) -> str:
        """The name of a tensor in a type, with the weight or the cast that this takes."""
        if not name or code is None:
            return name
        if home := self._home(name):
            return home._weight(name, code)
        if (name, code) not in self.versions:
            written = self.written_as.get(name) or self.job.codes[name]
            if code == written:
                return name
            self.versions[name, code] = self.job.fresh(name, code)
            self._cast(self.versions.get((name, written), name), self.versions[name, code], code)
        return self.versions[name, code]

    def _cast(self, source: str, output: str, code: int) -> None:
        name = self.job.fresh(f"{source}_cast_to", code)
        self.nodes.append(helper.make_node("Cast", [source], [output], name, to=code))

    def _weight(self, name: str, code: int) -> str:
        """A weight that kept and other layers share is stored twice."""
        if (name, code) not in self.stored:
            label = self.job.fresh(name, code) if name in self.named else name
            self.named.add(name)
            self.stored[name, code] = self.job.weights.written(self.weights[name], label, code)
        return self.stored[name, code].name

    def _original(self, name: str) -> int | None:
        home = self._home(name)
        return home.weights[name].data_type if home else self.job.codes.get(name)

    def _home(self, weight: str) -> "_Scope | None":
        return self if weight in self.weights else self.outer and self.outer._home(weight)


def _defined(graph: onnx.GraphProto) -> Iterator[str]:
    yield from {entry.name for entries in (graph.input, graph.initializer) for entry in entries}
    for node in graph.node:
        yield from node.output
        for body in subgraphs(node):
            yield from _defined(body)


def _is_constant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and not domain_of(node.domain)


def _value(constant: onnx.NodeProto) -> onnx.TensorProto:
    (attribute,) = constant.attribute
    if attribute.name == "value":
        return attribute.t
    dtype = np.float32 if "float" in attribute.name else np.int64
    return numpy_helper.from_array(np.array(attribute_value(attribute), dtype))
