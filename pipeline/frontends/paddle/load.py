"""Loads a Paddle model: its program, then its weights, then the graph of both."""

from dataclasses import replace
from pathlib import Path

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.paddle.blocks import translate
from tensortap.pipeline.frontends.paddle.files import find_weights, weights_names
from tensortap.pipeline.frontends.paddle.pir import read_pir
from tensortap.pipeline.frontends.paddle.program import Program
from tensortap.pipeline.frontends.paddle.program_desc import read_program_desc
from tensortap.pipeline.frontends.paddle.weights import read_combined, read_separate
from tensortap.pipeline.ir.graph import Graph, PaddleOrigin
from tensortap.pipeline.ir.sources import Source

_MAX_PROGRAM_BYTES = 1 << 30


def load_paddle(path: Path) -> Graph:
    program = _read_program(path)
    weights = _read_weights(path, program)
    try:
        graph = translate(program, weights)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return replace(graph, header=graph.header._replace(paddle=PaddleOrigin(path, weights)))


def _read_program(path: Path) -> Program:
    if path.stat().st_size > _MAX_PROGRAM_BYTES:
        raise UserError(f"{path} is over 1 GB, which no Paddle program is. Is it the weights?")
    read = read_pir if path.suffix.lower() == ".json" else read_program_desc
    try:
        program = read(path.read_bytes())
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if not program.outputs:
        raise UserError(
            f"{path} fetches nothing, so it is not a model for inference. "
            "Export it with paddle.jit.save or paddle.static.save_inference_model."
        )
    return program


def _read_weights(path: Path, program: Program) -> dict[str, Source]:
    declared = {name: program.variables[name] for name in program.weights}
    if not declared:
        return {}
    separate = all((path.parent / name).is_file() for name in declared)
    # In a model with a file for each weight, one of them may be called `weights`.
    if (combined := find_weights(path)) and not (separate and combined.name in declared):
        return read_combined(combined, declared)
    if declared.keys().isdisjoint(file.name for file in path.parent.iterdir()):
        raise UserError(
            f"{path} has no weights beside it. Copy its {weights_names(path)[0]} there."
        )
    return read_separate(path.parent, declared)
