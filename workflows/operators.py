"""The operators that tensortap runs, or how it would run those of one model."""

import importlib
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import onnx

from tensortap.ops.kernels.registry import KERNELS
from tensortap.ops.vision.operators import DOMAIN as VISION
from tensortap.pipeline.dispatch.binding import bind
from tensortap.pipeline.dispatch.fallback import reference_runs
from tensortap.pipeline.dispatch.plugins import load_installed_plugins, load_plugin
from tensortap.pipeline.frontends.load import load_model
from tensortap.pipeline.frontends.onnx.contrib import builder as contrib
from tensortap.pipeline.frontends.paddle.builder import TRANSLATIONS
from tensortap.pipeline.ir import flow
from tensortap.pipeline.ir.graph import Graph, Node
from tensortap.pipeline.ir.onnx_nodes import schema_of
from tensortap.workflows.options.declaration import takes
from tensortap.workflows.options.groups import Plugins

_CONTROL_FLOW = ("If", "Loop", "Scan")
_ONNX, _PADDLE = "ai.onnx", "paddle"


@dataclass(frozen=True, slots=True)
class Operator:
    """`native` is false through `onnx.reference`. The last two fields are those of a model."""

    domain: str
    op: str
    supported: bool
    native: bool
    layers: int | None = None
    first_layer: str | None = None


@dataclass(frozen=True, slots=True)
class OperatorList:
    """What `list_ops` returns."""

    model: str | None
    operators: tuple[Operator, ...]

    @property
    def supported(self) -> bool:
        return all(operator.supported for operator in self.operators)

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap ops --json` prints."""
        operators = [asdict(operator) for operator in self.operators]
        return {"model": self.model, "supported": self.supported, "operators": operators}


@takes(Plugins)
def list_ops(model: str | os.PathLike[str] | None = None, **keywords: Any) -> OperatorList:
    """Every operator that can be run or, given a model, each one that it uses. Nothing is run."""
    for plugin in Plugins.of(keywords).plugins:
        load_plugin(plugin)
    load_installed_plugins()
    name = None if model is None else os.fspath(model)
    found = _all_operators() if name is None else _operators_in(load_model(name))
    return OperatorList(name, tuple(sorted(found, key=lambda o: (o.domain, o.op, not o.native))))


def _all_operators() -> Iterator[Operator]:
    own = {*KERNELS, *(("", name) for name in _CONTROL_FLOW)}
    for domain, name in own:
        # Our other domains never appear in a model's file.
        if domain == VISION or not domain.startswith("tensortap."):
            yield Operator(domain or _ONNX, name, supported=True, native=True)
    for schema in onnx.defs.get_all_schemas():
        if (schema.domain, schema.name) not in own and reference_runs(schema):
            # A Constant becomes a weight when the model is loaded.
            native = schema.name == "Constant"
            yield Operator(schema.domain or _ONNX, schema.name, supported=True, native=native)
    paddle = importlib.import_module(
        "tensortap.pipeline.frontends.paddle.translate"
    )  # fills the table
    importlib.import_module("tensortap.pipeline.frontends.onnx.contrib.translate")
    for name in contrib.TRANSLATIONS.keys() - {
        op for domain, op in own if domain == contrib.DOMAIN
    }:
        yield Operator(contrib.DOMAIN, name, supported=True, native=True)
    for name in (*TRANSLATIONS, *paddle.CONTROL_OPS):
        yield Operator(_PADDLE, name, supported=True, native=True)


def _operators_in(graph: Graph) -> Iterator[Operator]:
    """An operator appears twice if only some of its uses fit our kernel."""
    layers: dict[Operator, list[str]] = {}
    for layer in graph.layers:
        if nodes := [node for node in layer.nodes if node.op != flow.ENTER]:
            supported, native = map(all, zip(*map(_support, nodes), strict=True))
            operator = Operator(
                layer.domain or _domain(layer.op, nodes), layer.op, supported, native
            )
            layers.setdefault(operator, []).append(layer.name)
    for operator, names in layers.items():
        yield replace(operator, layers=len(names), first_layer=names[0])


def _support(node: Node) -> tuple[bool, bool]:
    """Whether the node can be run, and whether on a kernel of ours."""
    binding, schema = bind(node), schema_of(node)
    if binding is None:
        return False, False
    return binding.native or (schema is not None and reference_runs(schema)), binding.native


def _domain(op: str, nodes: list[Node]) -> str:
    """Of the rest, only the Paddle frontend makes a layer from nodes of other names."""
    domain = next((node.domain for node in nodes if node.op == op), _PADDLE)
    return _ONNX if domain in ("", flow.FLOW) else domain
