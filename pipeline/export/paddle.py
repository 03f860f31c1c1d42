"""Writes a Paddle model back with other values in its weights, and its program as it was."""

import shutil
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tensortap.pipeline.frontends.paddle.files import weights_names
from tensortap.pipeline.ir.graph import Graph, PaddleOrigin
from tensortap.pipeline.ir.sources import Source, small_blocks


def program_suffix(origin: PaddleOrigin) -> str:
    return origin.program.suffix.lower() or ".pdmodel"


def weights_file(program: Path) -> Path:
    return program.with_name(weights_names(program)[0])


def changed_variables(original: Graph, changed: Graph) -> dict[str, Source] | None:
    """The new values of the program's weights. None if anything else differs."""

    def structure(graph: Graph) -> list[object]:
        return [(n.op, n.inputs, n.attributes.get("epsilon")) for _, n in graph.nodes()]

    if (origin := original.header.paddle) is None or structure(original) != structure(changed):
        return None
    variables = [original.header.views.get(name, name) for name in original.weights]
    found = {}
    for name, variable in zip(original.weights, variables, strict=True):
        if changed.weights[name] != original.weights[name]:
            if variable not in origin.weights or variables.count(variable) > 1:
                return None
            found[variable] = changed.weights[name]
    return found


def write_paddle(origin: PaddleOrigin, changed: Mapping[str, Source], path: Path) -> None:
    """`path` is the program's. All the weights go into one file beside it."""
    from tensortap.pipeline.frontends.paddle.program import dtype_code  # slow to import
    from tensortap.pipeline.frontends.paddle.schema import TensorMessage

    shutil.copyfile(origin.program, path)
    with weights_file(path).open("wb") as file:
        for name in sorted(origin.weights):
            kind, source = origin.weights[name].type, changed.get(name, origin.weights[name])
            tensor = TensorMessage(dtype=dtype_code(kind.dtype), dims=kind.shape)
            description = tensor.SerializeToString()
            # The record's version, its levels of LoD, and the tensor's version are all zero.
            file.write(struct.pack("<IQII", 0, 0, 0, len(description)) + description)
            for block in small_blocks(source.type):
                file.write(np.ascontiguousarray(source.read(block)).tobytes())
