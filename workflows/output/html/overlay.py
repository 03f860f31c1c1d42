"""Custom node data for Google's Model Explorer, which colours a model's graph with it."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.hub import HUB_PREFIX, download
from tensortap.pipeline.ir.graph import layer_names
from tensortap.workflows.output.html.plots import PALE_BLUE, RED
from tensortap.workflows.output.html.table import Entry, Field

_log = logging.getLogger(__name__)
_SCALE = ("#ffffff", PALE_BLUE)


def overlay(
    entries: Sequence[Entry], field: Field, model: str | None, higher_is_worse: bool
) -> dict[str, Any]:
    """The form for a single graph. A node with several tensors shows the worst."""

    def severity(entry: Entry) -> tuple[bool, float]:
        value = field.value(entry)
        return bool(entry["flag"]), value if higher_is_worse else -value

    layers = defaultdict[str, list[Entry]](list)
    for entry in entries:
        if entry["flag"] or math.isfinite(field.value(entry)):
            layers[entry["layer"] or entry["name"]].append(entry)
    nodes = _explorer_nodes(model)
    results: dict[str, dict[str, Any]] = {}
    for node, own in (_by_node(layers, nodes) if nodes else layers).items():
        worst = max(own, key=severity)
        value = field.value(worst)
        results[node] = {"value": value if math.isfinite(value) else worst["flag"]}
        if worst["flag"]:
            results[node] |= {"bgColor": RED, "textColor": "#ffffff"}
    colours = _SCALE if higher_is_worse else _SCALE[::-1]
    gradient = [{"stop": stop, "bgColor": colour} for stop, colour in enumerate(colours)]
    return {"name": field.title, "results": results, "gradient": gradient}


def _by_node(
    layers: dict[str, list[Entry]], nodes: dict[str, onnx.NodeProto]
) -> dict[str, list[Entry]]:
    """A fused layer has its first node's name. Tensors with no row lead on to its other nodes."""
    rows = {entry["name"]: entry for entries in layers.values() for entry in entries}
    writers = Counter(name for node in nodes.values() for name in node.output)
    names = layer_names([(node.name, node.output[0]) for node in nodes.values()])
    found: dict[str, list[Entry]] = {}
    inside: dict[str, list[Entry]] = {}
    for (key, node), name in zip(nodes.items(), names, strict=True):
        if writers[node.output[0]] > 1 and name != node.name:
            continue  # the branches of an If share this name, and the rows do not say whose it is
        written = [
            rows[output] for output in node.output if output in rows and writers[output] == 1
        ]
        fused = next((inside[read] for read in node.input if read in inside), [])
        if entries := layers.get(name, []) + written or fused:
            found[key] = entries
        if entries and not written and writers[node.output[0]] == 1:
            inside[node.output[0]] = entries
    return found


def _explorer_nodes(model: str | None) -> dict[str, onnx.NodeProto]:
    """The model's nodes, under the ids that model-explorer-onnx gives them."""
    graph = onnx.GraphProto()
    if model is not None:
        with suppress(DecodeError, OSError, UserError):
            path = download(model) if model.startswith(HUB_PREFIX) else Path(model).expanduser()
            graph = onnx.load_model_from_string(path.read_bytes()).graph
    if not graph.node:
        _log.warning(
            f"{model or 'The model'} was not found as an ONNX file, so the overlay leaves out "
            "nodes with no name of their own, and all but the first of a fused layer."
        )
    return {
        key: node
        for key, node in _named(graph, Counter())
        if node.output and node.op_type != "Constant"
    }


def _named(graph: onnx.GraphProto, repeats: Counter[str]) -> Iterator[tuple[str, onnx.NodeProto]]:
    """The adapter numbers missing and repeated names, and draws an If's branches in its graph."""
    taken = set[str]()
    for node in graph.node:
        name = base = node.name or "node"
        while name in taken:
            repeats[base] += 1
            name = f"{base}_{repeats[base]}"
        taken.add(name)
        for body in (attribute for attribute in node.attribute if attribute.HasField("g")):
            inner = list(_named(body.g, repeats))  # a Loop's nodes use up numbers too
            if node.op_type == "If":
                yield from ((f"{name}/{body.name}/{key}", proto) for key, proto in inner)
        yield name, node
