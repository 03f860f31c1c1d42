"""Binds a node to the kernel that computes it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortap.ops.catalog import find_kernel
from tensortap.ops.kernels.registry import OUTPUT_COUNT, OUTPUT_NAME, Kernel
from tensortap.ops.kernels.rules import Rule, TypeRule
from tensortap.ops.tensors import Array
from tensortap.pipeline.dispatch.fallback import ReferenceKernel, refused_form
from tensortap.pipeline.dispatch.plugins import load_installed_plugins
from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.ir import flow
from tensortap.pipeline.ir.graph import Graph, Node
from tensortap.pipeline.ir.onnx_nodes import schema_of

# The one attribute of a node that a frontend knows, but not in this form. It has words for that.
UNSUPPORTED_FORM = "tensortap.unsupported"
PADDLE = "paddle"  # the domain of an op of Paddle's that has no translation

# A tensor's name, an attribute's value, or None for an omitted input.
Argument = str | Array | None
# By domain, operator and opset.
Kernels = dict[tuple[str, str, int], Kernel | None]


@dataclass(frozen=True, slots=True)
class Binding:
    """A kernel and its rule with the attributes applied, and their positional arguments."""

    function: Callable[..., Any]
    rule: Rule | None
    arguments: tuple[Argument, ...]
    settings: frozenset[int]
    native: bool
    types: TypeRule | None = None
    pointwise: bool = False
    on_device: Callable[..., Any] | None = None
    inside: Callable[..., Any] | None = None

    def tensors(self) -> list[tuple[int, str]]:
        return [(at, name) for at, name in enumerate(self.arguments) if isinstance(name, str)]


def bind_graph(graph: Graph, kernels: Kernels | None = None) -> dict[Node, Binding]:
    """Bind every node, or name all the operators that cannot be run."""
    load_installed_plugins()
    bindings, unknown = {}, dict[str, str]()
    for layer, node in graph.nodes():
        if binding := bind(node, kernels):
            bindings[node] = binding
        else:
            unknown.setdefault(_label(node), layer.name)
    if unknown:
        lines = (f"  {label}, first in layer {layer!r}" for label, layer in unknown.items())
        remedy = "register each with tensortap.register_op, and pass that module with --plugin"
        if any(node.domain == PADDLE for _, node in graph.nodes()):
            remedy = "convert the model with paddle2onnx"
        raise UserError(
            "\n".join(["The model has operators that tensortap does not know:", *lines])
            + "\n--skip-unsupported runs all that does not depend on them. "
            f"To run them too, {remedy}."
        )
    return bindings


def kernels_of(graph: Graph) -> Kernels:
    """To bind with on a worker, where the user's plugins are not loaded."""
    keys = {(node.domain, node.op, node.opset) for _, node in graph.nodes()}
    return {key: find_kernel(*key) for key in keys}


def bind(node: Node, kernels: Kernels | None = None) -> Binding | None:
    arguments: list[Argument] = [name or None for name in node.inputs]
    if node.domain == flow.FLOW:
        types = functools.partial(flow.output_types, node)
        return Binding(flow.controller(node), None, tuple(arguments), frozenset(), True, types)
    key = node.domain, node.op, node.opset
    kernel = (kernels or {}).get(key) or find_kernel(*key)
    if kernel is not None and kernel.accepts(node.attributes, len(node.outputs)):
        return _bind_kernel(node, kernel, arguments)
    if (schema := schema_of(node)) and not refused_form(node):
        settings = frozenset() if kernel is None else _setting_positions(kernel)
        return Binding(ReferenceKernel.of(node, schema), None, tuple(arguments), settings, False)
    return None


def as_outputs(result: Array | Sequence[Array]) -> Sequence[Array]:
    return result if isinstance(result, tuple) else (np.asarray(result),)


def _label(node: Node) -> str:
    if node.domain == PADDLE:
        return repr(node.op)
    label = f"{f'{node.domain}.{node.op}'.lstrip('.')!r} (opset {node.opset})"
    if form := node.attributes.get(UNSUPPORTED_FORM) or (schema_of(node) and refused_form(node)):
        return f"{label} {form}"
    if find_kernel(node.domain, node.op, node.opset) is None:
        return label
    return f"{label} with {len(node.outputs)} output(s) and attributes {listing(node.attributes)}"


def _bind_kernel(node: Node, kernel: Kernel, arguments: list[Argument]) -> Binding:
    attributes = dict(node.attributes)
    for position, name in enumerate(kernel.inputs):
        if name in attributes:
            arguments += [None] * (position + 1 - len(arguments))
            arguments[position] = np.array(attributes.pop(name))
    if OUTPUT_COUNT in kernel.attributes:
        attributes[OUTPUT_COUNT] = len(node.outputs)
    if OUTPUT_NAME in kernel.attributes:
        attributes[OUTPUT_NAME] = node.outputs[0]
    function = functools.partial(kernel.function, **attributes)

    def applied(trait: Callable[..., Any] | None) -> Callable[..., Any] | None:
        return trait and functools.partial(trait, **attributes)

    traits = (
        applied(kernel.types),
        kernel.pointwise,
        applied(kernel.on_device),
        applied(kernel.inside),
    )
    rule = applied(kernel.blocks)
    return Binding(function, rule, tuple(arguments), _setting_positions(kernel), True, *traits)


def _setting_positions(kernel: Kernel) -> frozenset[int]:
    return frozenset(at for at, name in enumerate(kernel.inputs) if name in kernel.settings)
