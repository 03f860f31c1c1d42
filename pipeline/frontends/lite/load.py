"""Loads a `.nb` file as a graph with the device's own layers, in its order and its buffers."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.lite.file import read_nb
from tensortap.pipeline.frontends.lite.fused import unfused
from tensortap.pipeline.frontends.lite.kernels import Kernel, target_and_precision
from tensortap.pipeline.frontends.lite.variables import InferredVariables, with_unique_names
from tensortap.pipeline.frontends.lite.weights import dequantized
from tensortap.pipeline.frontends.paddle.program import Op, Program
from tensortap.pipeline.frontends.paddle.translate import Translator, check_ops, refusing
from tensortap.pipeline.ir.graph import Deployment, Graph, Layer
from tensortap.pipeline.ir.sources import Source


def load_nb(path: Path) -> Graph:
    try:
        return _graph(*read_nb(path))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _graph(stored: Program, weights: Mapping[str, Source]) -> Graph:
    if not stored.outputs:
        raise UserError("It is damaged: it fetches nothing. Make it again with `opt`.")
    program, buffers = with_unique_names(stored)
    kernels = [Kernel.of(op) for op in program.ops]
    groups = []
    for op, kernel in zip(program.ops, kernels, strict=True):
        with refusing(op):
            groups.append(unfused(op, kernel))
    weights = dequantized(program.ops, weights)
    inputs = {name: stored.variables[name] for name in stored.inputs if name in stored.variables}
    inferred = InferredVariables(inputs, weights)
    parts = tuple(op for group in groups for op in group)
    program = replace(program, ops=parts, variables=inferred.variables)
    check_ops(program, ())
    translator = Translator(program, weights)
    translated = _translated(parts, translator, inferred)
    layers = [
        _fused(list(itertools.islice(translated, len(group))), kernel)
        for group, kernel in zip(groups, kernels, strict=True)
    ]
    deployment = Deployment(*target_and_precision(kernels), buffers)
    return replace(translator.graph(layers), deployment=deployment)


def _translated(
    ops: Sequence[Op], translator: Translator, inferred: InferredVariables
) -> Iterator[Layer]:
    for number, op in enumerate(ops):
        layer = translator.layer(number, op)
        with refusing(op, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            inferred.add(layer, translator.scope.weights, translator.lod_levels(layer.name))
        yield layer


def _fused(parts: Sequence[Layer], kernel: Kernel) -> Layer:
    return replace(
        parts[-1],
        nodes=tuple(node for part in parts for node in part.nodes),
        kernel_place=kernel.place,
        output_place=kernel.result_place,
        conversion=kernel.repacking,
    )
