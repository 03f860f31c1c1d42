"""Keeps a part of a model: what some tensors need, or all that needs no unknown operator."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import onnx

from tensortap.pipeline.dispatch.binding import bind
from tensortap.pipeline.dispatch.plugins import load_installed_plugins
from tensortap.pipeline.errors import UserError, did_you_mean
from tensortap.pipeline.ir.flow import bodies_of, scopes
from tensortap.pipeline.ir.graph import Graph, Layer


def unsupported_layers(graph: Graph) -> list[Layer]:
    load_installed_plugins()
    return [layer for layer in graph.layers if not all(map(bind, layer.nodes))]


def until(graph: Graph, tensors: Sequence[str]) -> Graph:
    """They become its outputs. A layer's name stands for what it writes."""
    inside = scopes(graph)
    written = {x.name: [n for n in x.outputs if n in x.written] for x in graph.layers}
    written |= {name: [name] for names in list(written.values()) for name in names}
    hidden = {name for layer in inside for name in (layer.name, *layer.outputs)}
    for name in tensors:
        if name not in written:
            raise UserError(f"No layer writes a tensor {name!r}.{did_you_mean(name, written)}")
        if name in hidden:
            raise UserError(f"{name!r} is inside control flow. Cut before or after that.")
    outputs = tuple(dict.fromkeys(output for name in tensors for output in written[name]))
    kept = needed_layers(graph.layers, outputs, graph.lods)
    model = onnx.ModelProto()
    model.CopyFrom(graph.header.model)
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))
    known = {*(given.name for given in graph.inputs), *(n for x in kept for n in x.written)}
    lods = {name: levels for name, levels in graph.lods.items() if name in known}
    header = graph.header._replace(model=model)
    return replace(graph, outputs=outputs, layers=kept, lods=lods, header=header).pruned()


def without_unsupported(graph: Graph) -> Graph:
    """Its outputs are those that remain, and the tensors that the rest would have read."""
    unknown, inside = set(unsupported_layers(graph)), scopes(graph)
    if not unknown:
        return graph
    lost, ends = set[str](), dict.fromkeys(graph.outputs)
    for layer in graph.layers:
        if layer in unknown or lost.intersection(_needs(layer)):
            lost.update(layer.outputs, layer.written)
            ends |= dict.fromkeys(layer.inputs)
    computed = {
        n for x in graph.layers if x not in inside for n in x.written.intersection(x.outputs)
    }
    if not (remaining := [name for name in ends if name in computed and name not in lost]):
        first = next(layer for layer in graph.layers if layer in unknown)
        raise UserError(
            f"Nothing is left to run: every layer depends on an unknown operator, first "
            f"{first.op} in layer {first.name!r}. Register it, and pass that module with --plugin."
        )
    return until(graph, remaining)


def needed_layers(
    layers: Sequence[Layer], outputs: Iterable[str], lods: Mapping[str, Sequence[str]]
) -> tuple[Layer, ...]:
    needed, kept = set(outputs), []
    for layer in reversed(layers):
        if needed.intersection(layer.written):
            needed.update(_needs(layer), *(lods.get(name, ()) for name in layer.outputs))
            kept.append(layer)
    return tuple(reversed(kept))


def _needs(layer: Layer) -> set[str]:
    return set(layer.inputs).union(*(x.tensors for node in layer.nodes for x in bodies_of(node)))
