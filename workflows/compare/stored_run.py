"""Reads a run store as a side of a comparison."""

import functools
from collections import Counter
from collections.abc import Iterator

from tensortap.ops.tensors import Array, Shape
from tensortap.pipeline.ir.conversion import INTEGER_OPS
from tensortap.pipeline.store.reader import opened_array
from tensortap.workflows.formats.side import Entry, MeanStd, Side
from tensortap.workflows.profile.run import Run, open_run

_HALVES = {"bfloat16": "bf16", "float16": "fp16"}  # coarsest first


def read_store(place: str) -> Side:
    run = open_run(place)
    summary = run._summary
    end = max((row.live[1] for row in summary.tensors), default=0)
    members = Counter(row.buffer for row in summary.tensors)
    entries = tuple(
        Entry(
            row.name,
            None if row.name == row.alias else row.name,  # a `.nb` file has lost such a name
            row.shape,
            row.dtype or "float32",
            statistics=None if row.mean is None else MeanStd(row.mean, row.std),
            values=functools.partial(_chunks, run, row.path, row.shape) if row.path else None,
            alias=row.alias,
            op=row.op,
            layer=row.layer,
            live=row.live,
            # Nothing reads a model's output, or else it lives to the end in a buffer of its own.
            output=row.live[0] == row.live[1] or (row.live[1], members[row.buffer]) == (end, 1),
            unused=row.unused,
            dequantizes=row.dequantizes,
            returned=row.live[0] == row.live[1],
        )
        for row in summary.tensors
    )
    types = {entry.dtype for entry in entries}
    stored_in = (name for dtype, name in _HALVES.items() if dtype in types)
    is_quantized = any(row.op in INTEGER_OPS for row in summary.tensors)
    precision = "int8" if is_quantized else next(stored_in, summary.precision)
    return Side(place, entries, precision, model=summary.model)


def _chunks(run: Run, path: str, shape: Shape) -> Iterator[Array]:
    with opened_array(str(run.store), path, shape, run._token) as array:
        yield from array.runs()
