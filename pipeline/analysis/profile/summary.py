"""The precision summary: a row for each layer's output, and the memory plan's totals."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tensortap.ops.tensors import FLOAT32, DType
from tensortap.pipeline.analysis.diagnosis.ranges import weight_faults
from tensortap.pipeline.analysis.diagnosis.summary import Fault
from tensortap.pipeline.analysis.profile.taps import TensorRecord
from tensortap.pipeline.analysis.transdata.planned import summarise_plan
from tensortap.pipeline.analysis.transdata.summary import TransDataSummary
from tensortap.pipeline.ir.conversion import dequantized
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.runtime.records import Records
from tensortap.pipeline.stats.statistics import is_quantized
from tensortap.pipeline.store.reader import FORMAT_VERSION
from tensortap.pipeline.store.strict_json import Number

_LITE_TYPES = {"float32": "float", "float64": "double"}


@dataclass(slots=True)  # a frozen one takes five times as long to make
class Row:
    """The fields are the JSON keys. The defaults are those of an output that nothing writes."""

    name: str
    alias: str | None
    layer: str
    op: str
    kernel: str
    place: str
    native: bool
    buffer: str
    live: tuple[int, int]
    time_us: float
    unused: bool = True
    shape: tuple[int, ...] = ()
    dtype: str | None = None
    bytes: int = 0
    blocks: int = 0
    mean: float | None = None
    std: float | None = None
    ave_grow_rate: float | None = None
    min: Number | None = None
    max: Number | None = None
    nan: int = 0
    inf: int = 0
    at_limits: float | None = None
    path: str | None = None
    dequantizes: str | None = None
    scale: float | None = None
    clipped: float | None = None
    levels: int | None = None


@dataclass(frozen=True, slots=True)
class Memory:
    buffers: int
    planned_bytes: int
    unshared_bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    format_version: int = FORMAT_VERSION
    model: str
    target: str
    precision: str
    overflow: str
    keep_fp32: tuple[str, ...]
    tasks: int
    tensors: tuple[Row, ...]
    memory: Memory
    transdata: TransDataSummary | None = None
    arithmetic: str = "fp32"
    weight_faults: tuple[Fault, ...] = ()
    calibration: str | None = None
    scheme: str | None = None
    left_out: tuple[str, ...] = ()
    until: tuple[str, ...] = ()


def summarise(
    model: str,
    target: str,
    plan: Plan,
    numerics: Numerics,
    records: Records[TensorRecord],
    tasks: int,
) -> Summary:
    rows = tuple(_rows(plan, records))
    return Summary(
        model=model,
        target=target,
        precision=numerics.precision,
        overflow=numerics.overflow,
        keep_fp32=tuple(layer.name for layer in plan.graph.layers if layer.name in numerics.kept),
        tasks=tasks,
        tensors=rows,
        memory=_memory(rows),
        transdata=summarise_plan(plan, numerics, records.seconds),
        arithmetic=numerics.arithmetic_name,
        weight_faults=weight_faults(plan, numerics),
    )


def _memory(rows: tuple[Row, ...]) -> Memory:
    """Each buffer is as large as its largest member."""
    sizes = defaultdict[str, int](int)
    for row in rows:
        sizes[row.buffer] = max(sizes[row.buffer], row.bytes)
    return Memory(len(sizes), sum(sizes.values()), sum(row.bytes for row in rows))


def _rows(plan: Plan, records: Records[TensorRecord]) -> Iterator[Row]:
    foreign = {node for node, binding in plan.bindings.items() if not binding.native}
    sources = dequantized(plan.graph)
    for layer in plan.graph.layers:
        written = {name: records.tensors[name] for name in layer.outputs if name in records.tensors}
        first = next((record.type.dtype for record in written.values()), FLOAT32)
        kernel = f"{layer.op}:{layer.kernel_place or _place(first)}"
        native = foreign.isdisjoint(layer.nodes)
        time_us = round(records.seconds.get(layer.name, 0.0) * 1e9) / 1e3
        for name in layer.outputs:
            (buffer, alias, live), record = plan.slots[name], written.get(name)
            own = _place(record.type.dtype if record else FLOAT32)
            place = (None if record else layer.unused_place) or layer.output_place or own
            origin = name, alias, layer.name, layer.op, kernel, place, native, buffer, live, time_us
            if record is None:
                yield Row(*origin)
                continue
            kind, found, blocks, path = record
            form = kind.shape, _name(kind.dtype), kind.nbytes, blocks
            moments = found.mean, found.std, found.ave_grow_rate, *found.finite_range
            at_limits = (
                found.at_limits / found.size if is_quantized(kind.dtype) and found.size else None
            )
            yield Row(
                *origin,
                False,
                *form,
                *moments,
                found.nan,
                found.inf,
                at_limits,
                path,
                sources.get(name),
            )


def _place(dtype: DType) -> str:
    """Paddle-Lite's target/precision/layout."""
    name = _name(dtype)
    return f"host/{_LITE_TYPES.get(name, f'{name}_t' if 'int' in name else name)}/NCHW"


@functools.cache
def _name(dtype: DType) -> str:
    return dtype.name  # NumPy works this out anew each time
