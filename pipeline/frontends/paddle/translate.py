"""Turns a program into a graph: a layer of primitives for each op."""

import importlib
import pkgutil
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from contextlib import AbstractContextManager

import numpy as np
import onnx
from onnx import helper

from tensortap.ops.formats.grids import Grid
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.nodes import refusing_layer
from tensortap.pipeline.frontends.paddle import translations
from tensortap.pipeline.frontends.paddle.builder import OPSET, TRANSLATIONS, Builder, Result, Scope
from tensortap.pipeline.frontends.paddle.program import Op, Program, Variable
from tensortap.pipeline.ir.graph import Graph, Header, Input, Layer
from tensortap.pipeline.ir.lods import MAX_LEVELS, offsets_name
from tensortap.pipeline.ir.sources import MemorySource, Source

for _family in pkgutil.iter_modules(translations.__path__, f"{translations.__name__}."):
    importlib.import_module(_family.name)

CONTROL_OPS = ("conditional_block", "while")


def check_ops(program: Program, also: Container[str] = CONTROL_OPS) -> None:
    """Name all the ops that have no translation."""
    unknown: dict[str, str] = {}
    for op in (inner for outer in program.ops for inner in outer.nested()):
        if op.kind not in TRANSLATIONS and op.kind not in also:
            unknown.setdefault(op.type, label_of(op))
    if unknown:
        lines = (f"  {kind!r}, first in layer {layer!r}" for kind, layer in unknown.items())
        raise UserError(
            "\n".join(["The model has operators that tensortap does not know:", *lines])
            + "\nExport it without them, or convert it with paddle2onnx."
        )


def refusing(op: Op, *also: type[Exception]) -> AbstractContextManager[None]:
    return refusing_layer(label_of(op), op.type, *also)


def _header(program: Program, tensors: Mapping[str, str]) -> Header:
    def declared(name: str, variable: Variable | None) -> onnx.ValueInfoProto:
        if variable is None or variable.dtype is None:
            return helper.make_empty_tensor_value_info(name)
        return helper.make_value_info(name, variable.type_proto())

    inputs = [declared(name, program.variables[name]) for name in program.inputs]
    fetched = {tensors.get(name, name): program.variables.get(name) for name in program.outputs}
    graph = helper.make_graph([], "paddle", inputs, [declared(*pair) for pair in fetched.items()])
    return Header(
        helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    )


def _input(name: str, declared: Variable | None) -> Input:
    if declared is None or declared.dtype is None:
        raise UserError(f"{name!r} is not a tensor of numbers; only those are supported.")
    if not 0 <= declared.lod_levels <= MAX_LEVELS:
        raise UserError(f"{name!r} has {declared.lod_levels} levels of LoD; at most {MAX_LEVELS}.")
    return Input(name, declared.dtype, tuple(None if n < 0 else n for n in declared.dims))


def label_of(op: Op) -> str:
    """The layer's name, as near as it can be told without translating the op."""
    slots = (op.outputs.get(slot, ()) for slot in ("Out", "Output", "Y", *op.outputs))
    return next((name for names in slots for name in names), op.type)


class Translator:
    """Takes the program's ops in order."""

    def __init__(self, program: Program, weights: Mapping[str, Source]) -> None:
        self._program = program
        self._inputs = [_input(name, program.variables.get(name)) for name in program.inputs]
        # Paddle lets any input be fed with offsets, so an input that a sequence op needs them of
        # has them even where it is not declared so.
        self._undeclared = {
            offsets_name(n, 0) for n in program.inputs if not program.variables[n].lod_levels
        }
        values = {n: w.array for n, w in weights.items() if isinstance(w, MemorySource)}
        self.scope = Scope(program.variables, dict(weights), {}, values)
        for name in program.inputs:
            levels = range(max(program.variables[name].lod_levels, 1))
            self.scope.lods[name] = tuple(offsets_name(name, level) for level in levels)
        self._given = {*program.inputs, *weights}
        ops = (inner for outer in program.ops for inner in outer.nested())
        self._writes = Counter(n for op in ops for s in op.outputs.values() for n in s)
        self._grids = dict[str, Grid]()
        self._written = Counter[str]()

    def layer(self, number: int, op: Op) -> Layer:
        builder = Builder(op, self.scope, f"{op.type}#{number}.")
        with refusing(op):
            results = _by_variable(op, builder, TRANSLATIONS[op.kind](builder))
        made = {name for node in builder.nodes for name in node.outputs}
        outputs, renamed = [], dict[str, str]()
        for variable in dict.fromkeys(name for slot in op.outputs.values() for name in slot):
            if variable in self._given and variable not in results:
                continue  # such as batch_norm's MeanOut, which names a weight
            outputs.append(name := self.next_name(variable))
            if (tensor := results.get(variable)) is None:
                continue
            self.scope.tensors[variable] = name
            if tensor in self.scope.values and not builder.output_grid:
                self.scope.values[name] = self.scope.values[tensor]
            if builder.output_lod:
                self.scope.lods[name] = builder.output_lod
            if tensor not in made or tensor in renamed:
                tensor = builder.emit("Identity", tensor)
            renamed[tensor] = name
        layer = Layer(next(iter(renamed.values())), op.type, tuple(builder.nodes), tuple(outputs))
        if builder.output_grid:
            self._grids[self.scope.tensors[next(iter(results))]] = builder.output_grid
        return layer.renamed(renamed)

    def lod_levels(self, tensor: str) -> int:
        """As many as Paddle would declare."""
        return len(set(self.scope.lods.get(tensor, ())) - self._undeclared)

    def graph(self, layers: Sequence[Layer]) -> Graph:
        program, scope = self._program, self.scope
        outputs = tuple(dict.fromkeys(scope.tensors.get(name, name) for name in program.outputs))
        read = {*outputs, *(name for layer in layers for name in layer.inputs)}
        absent = self._undeclared - read
        lods = {name: levels for name, levels in scope.lods.items() if absent.isdisjoint(levels)}
        offsets = [name for given in program.inputs for name in lods.get(given, ())]
        return Graph(
            inputs=(*self._inputs, *(Input(n, np.dtype(np.int64), (None,)) for n in offsets)),
            outputs=outputs,
            layers=tuple(layers),
            weights=scope.weights,
            lods=lods,
            grids=self._grids,
            header=_header(program, scope.tensors)._replace(views=scope.views),
        ).pruned()

    def next_name(self, variable: str) -> str:
        """A variable may be written often, a tensor only once. The last write keeps the name."""
        self._written[variable] += 1
        is_last = self._written[variable] == self._writes[variable]
        if is_last and variable not in self._given:
            return variable
        return f"{variable}@{self._written[variable]}"


def _by_variable(op: Op, builder: Builder, result: Result) -> dict[str, str]:
    pairs = list[tuple[str, str]]()
    for slot, made in (
        result if isinstance(result, Mapping) else {builder.main_slot: result}
    ).items():
        if names := op.outputs.get(slot):
            pairs += zip(names, [made] if isinstance(made, str) else made, strict=True)
    if not pairs or not all(name for name, _ in pairs):
        raise ValueError("it lacks an output")
    return dict(pairs)
