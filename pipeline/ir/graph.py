"""The model, as every frontend gives it and every pass takes it."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import onnx

from tensortap.ops.formats.grids import Grid
from tensortap.ops.tensors import DType
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.ir.fingerprint import OPTIONAL
from tensortap.pipeline.ir.sources import Source


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One primitive, with ONNX semantics. An empty name is an omitted input or output."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    opset: int
    attributes: Mapping[str, Any] = field(default_factory=dict)
    domain: str = ""


class Conversion(NamedTuple):
    """The layouts on the two sides of a layer that only repacks its tensor."""

    input_format: str
    output_format: str


@dataclass(frozen=True, slots=True, eq=False)
class Layer:
    """What the user's model or device calls an op.

    Each output is rounded and gets a row; one that no node writes is `unused`. Other tensors that
    its nodes write are its own, and stay in float32. A fused layer also answers to the names
    of its `members`. A target sets the places, as Paddle-Lite's target/precision/layout.

    A layer that the device runs in float32 in any precision has `rounds` off. A conversion is kept
    in float32 together with the layer that it `follows`.
    """

    name: str
    op: str
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    members: tuple[str, ...] = ()
    kernel_place: str | None = None
    output_place: str | None = None
    conversion: Conversion | None = None
    rounds: bool = True
    follows: str | None = None
    unused_place: str | None = None
    domain: str = field(default="", compare=False)  # of an op of an ONNX file that was translated

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the model's own layers that this one stands for."""
        return self.members or (self.name,)

    @property
    def written(self) -> set[str]:
        return {name for node in self.nodes for name in node.outputs if name}

    @property
    def inputs(self) -> tuple[str, ...]:
        written = self.written
        read = (name for node in self.nodes for name in node.inputs)
        return tuple(dict.fromkeys(name for name in read if name and name not in written))

    def renamed(self, tensors: Mapping[str, str]) -> Self:
        """With other names for some of the tensors that it reads or writes."""

        def new(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(tensors.get(name, name) for name in names)

        nodes = (replace(n, inputs=new(n.inputs), outputs=new(n.outputs)) for n in self.nodes)
        return replace(self, nodes=tuple(nodes), outputs=new(self.outputs))


@dataclass(frozen=True, slots=True)
class Input:
    """A dimension is a length, a symbol that inputs may share, or None. So may the rank be None."""

    name: str
    dtype: DType
    dims: tuple[int | str | None, ...] | None


class PaddleOrigin(NamedTuple):
    """A Paddle model's program file, and all its weights as they are stored."""

    program: Path
    weights: Mapping[str, Source]


class Header(NamedTuple):
    """What only a written model needs: an ONNX model with no nodes and no weights.

    It has the inputs and outputs as they are declared, the opsets and the metadata. `files` are an
    ONNX model's own file and those of its external data. `views` names the stored weight of each
    one that the frontend has reshaped.
    """

    model: onnx.ModelProto = onnx.ModelProto()
    files: frozenset[str] = frozenset()
    paddle: PaddleOrigin | None = None
    views: Mapping[str, str] = {}


class Deployment(NamedTuple):
    """What a device's own optimiser has settled, in a model that it has fused and placed.

    `buffers` has the buffer of each tensor that shares one.
    """

    target: str
    precision: str
    buffers: Mapping[str, str]


@dataclass(frozen=True, slots=True, eq=False)
class Graph:
    """Layers in execution order. Every tensor is written once, before it is read.

    `lods` names, for a tensor of sequences, the int64 tensor of offsets at each level.
    `device_names` has the tensors that a target calls by another name than their rows do.
    `grids` has those that the model's own quantization ops round their results to.
    `overridable` are the weights that the model also declares as inputs, which a feed may replace.
    """

    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    layers: tuple[Layer, ...]
    weights: Mapping[str, Source]
    lods: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    device_names: Mapping[str, str] = field(default_factory=dict)
    grids: Mapping[str, Grid] = field(default_factory=dict, metadata={OPTIONAL: True})
    # These change no value that a run computes, so they are no part of its fingerprint.
    overridable: tuple[Input, ...] = field(default=(), compare=False)
    header: Header = field(default_factory=Header, compare=False)
    deployment: Deployment | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        known = {"", *self.weights, *(given.name for given in self.inputs)}
        for layer, node in self.nodes():
            for name in node.inputs:
                if name not in known:
                    raise UserError(
                        f"Layer {layer.name!r} reads {name!r} before anything writes it."
                    )
            for name in filter(None, node.outputs):
                if name in known:
                    raise UserError(f"Layer {layer.name!r} writes {name!r}, which already exists.")
                known.add(name)
        for name in self.outputs:
            if name not in known:
                raise UserError(f"Nothing in the model writes its output {name!r}.")

    def nodes(self) -> Iterator[tuple[Layer, Node]]:
        return ((layer, node) for layer in self.layers for node in layer.nodes)

    def pruned(self) -> Self:
        """Without the weights that nothing needs."""
        needed = {name for _, node in self.nodes() for name in node.inputs}
        needed.update(self.outputs, *self.lods.values())
        return replace(self, weights={n: w for n, w in self.weights.items() if n in needed})


class Names:
    """Gives names that no tensor or layer of a graph has."""

    def __init__(self, graph: Graph) -> None:
        self._taken = {*graph.weights, *(given.name for given in graph.inputs)}
        self._taken.update(name for layer in graph.layers for name in (layer.name, *layer.written))

    def fresh(self, stem: str) -> str:
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        self._taken.add(chosen := next(name for name in names if name not in self._taken))
        return chosen


def reuse_alias(buffer: str, earlier_writes: int) -> str:
    """What Paddle-Lite's profiler calls a tensor."""
    return f"{buffer}_reuse{earlier_writes}"


def layer_names(candidates: Sequence[tuple[str, str]]) -> list[str]:
    """From (own name, first output) pairs: the name, unless it is missing or not unique."""
    uses = Counter(name for name, _ in candidates)
    usable = {name for name, count in uses.items() if name and count == 1}
    # A layer named after its output may in turn take the name that another layer had.
    outputs = dict(candidates)
    taken = [output for name, output in candidates if name not in usable]
    while taken:
        if (name := taken.pop()) in usable:
            usable.remove(name)
            taken.append(outputs[name])
    return [name if name in usable else output for name, output in candidates]
