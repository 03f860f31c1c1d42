"""Two ways to remove a layer that only passes its tensor on."""

from collections.abc import Collection
from dataclasses import replace

from tensortap.pipeline.ir.flow import scopes
from tensortap.pipeline.ir.graph import Graph, Layer
from tensortap.pipeline.passes.patterns import Match, Op, Replacement, Rule


def absorb_identity(op: str) -> Rule:
    """The layer before it, unless that has the same op, writes the identity's output itself."""

    def absorb(match: Match) -> Replacement:
        first, identity = match.layers
        renamed = first.renamed({identity.inputs[0]: identity.nodes[0].outputs[0]})
        return Replacement([replace(renamed, members=first.names + identity.names)])

    return Op(op, (Op(where=lambda layer: layer.op != op),), where=_is_identity), absorb


def bypass_identities(graph: Graph, ops: Collection[str]) -> Graph:
    """Makes the readers of an identity with one of `ops` read its input.

    Where the identity gave an output of the model, the input's row takes that output's name, and
    the device goes on calling it by its own.
    """
    in_bodies, fetched = scopes(graph), set(graph.outputs)
    makers: dict[str, str] = {}
    members = {layer.name: layer.names for layer in graph.layers}
    bypassed: dict[str, str] = {}
    as_outputs: dict[str, str] = {}
    kept = []
    for layer in graph.layers:
        if layer.op in ops and _is_identity(layer) and layer not in in_bodies:
            given, result = layer.inputs[0], layer.nodes[0].outputs[0]
            source = bypassed.get(given, given)
            if source in makers and not {source, result} <= fetched:
                bypassed[result] = source
                members[makers[source]] += layer.names
                if result in fetched:
                    as_outputs[source] = result
                    fetched.add(source)
                continue
        kept.append(layer)
        makers |= dict.fromkeys(layer.outputs, layer.name)
    names = {old: as_outputs.get(new, new) for old, new in bypassed.items()} | as_outputs
    layers = (
        replace(layer, members=members[layer.name]) if members[layer.name][1:] else layer
        for layer in kept
    )
    return replace(
        graph,
        layers=tuple(layer.renamed(names) for layer in layers),
        lods={
            names.get(name, name): tuple(names.get(level, level) for level in levels)
            for name, levels in graph.lods.items()
        },
        device_names={**graph.device_names, **{new: old for old, new in as_outputs.items()}},
    )


def _is_identity(layer: Layer) -> bool:
    node, *others = layer.nodes
    training = node.op == "Dropout" and any(node.inputs[2:])
    passes_on = node.op in ("Identity", "Dropout") and not node.domain and not training
    return passes_on and not others and len(node.outputs) == 1
