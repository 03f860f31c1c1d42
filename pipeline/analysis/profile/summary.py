"""The precision summary: a row for each layer's output, and the memory plan's totals."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from tensortap.ops.tensors import FLOAT32, DType
from tensortap.pipeline.analysis.profile.taps import TensorRecord
from tensortap.pipeline.analysis.transdata.planned import summarise_plan
from tensortap.pipeline.analysis.transdata.summary import TransDataSummary
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.runtime.records import Records
from tensortap.pipeline.stats.statistics import is_quantized
from tensortap.pipeline.store.reader import FORMAT_VERSION
from tensortap.pipeline.store.strict_json import decode_number, encode_number

_FIGURES = ("mean", "std", "ave_grow_rate", "min", "max")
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
    mean: float = math.nan
    std: float = math.nan
    ave_grow_rate: float = math.nan
    min: float = math.nan
    max: float = math.nan
    nan: int = 0
    inf: int = 0
    at_limits: float | None = None
    path: str | None = None

    def to_dict(self) -> dict[str, Any]:
        entry = {field.name: getattr(self, field.name) for field in fields(self)}
        entry |= {key: None if self.unused else encode_number(entry[key]) for key in _FIGURES}
        return entry | {"shape": list(self.shape), "live": list(self.live)}

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        values = {field.name: entry[field.name] for field in fields(cls) if field.name in entry}
        values |= {key: decode_number(entry[key]) for key in _FIGURES}
        values |= {key: tuple(entry[key]) for key in ("shape", "live")}
        return cls(**values)


@dataclass(frozen=True, slots=True)
class Summary:
    model: str
    target: str
    precision: str
    overflow: str
    keep_fp32: tuple[str, ...]
    tasks: int
    tensors: tuple[Row, ...]
    transdata: TransDataSummary | None = None

    @property
    def memory(self) -> dict[str, int]:
        """Each buffer is as large as its largest member."""
        sizes = defaultdict[str, int](int)
        for row in self.tensors:
            sizes[row.buffer] = max(sizes[row.buffer], row.bytes)
        return {
            "buffers": len(sizes),
            "planned_bytes": sum(sizes.values()),
            "unshared_bytes": sum(row.bytes for row in self.tensors),
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "model": self.model,
            "target": self.target,
            "precision": self.precision,
            "overflow": self.overflow,
            "keep_fp32": list(self.keep_fp32),
            "tasks": self.tasks,
            "tensors": [row.to_dict() for row in self.tensors],
            "memory": self.memory,
            "transdata": self.transdata and self.transdata.to_dict(),
        }

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        plain = {key: entry[key] for key in ("model", "target", "precision", "overflow", "tasks")}
        rows = tuple(map(Row.from_dict, entry["tensors"]))
        transdata = entry["transdata"] and TransDataSummary.from_dict(entry["transdata"])
        return cls(**plain, keep_fp32=tuple(entry["keep_fp32"]), tensors=rows, transdata=transdata)


def summarise(
    model: str,
    target: str,
    plan: Plan,
    numerics: Numerics,
    records: Records[TensorRecord],
    tasks: int,
) -> Summary:
    rows = tuple(_rows(plan, records))
    keep = tuple(layer.name for layer in plan.graph.layers if layer.name in numerics.kept)
    transdata = summarise_plan(plan, numerics, records.seconds)
    return Summary(
        model, target, numerics.precision, numerics.overflow, keep, tasks, rows, transdata
    )


def _rows(plan: Plan, records: Records[TensorRecord]) -> Iterator[Row]:
    foreign = {node for node, binding in plan.bindings.items() if not binding.native}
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
            yield Row(*origin, False, *form, *moments, found.nan, found.inf, at_limits, path)


def _place(dtype: DType) -> str:
    """Paddle-Lite's target/precision/layout."""
    name = _name(dtype)
    return f"host/{_LITE_TYPES.get(name, f'{name}_t' if 'int' in name else name)}/NCHW"


@functools.cache
def _name(dtype: DType) -> str:
    return dtype.name  # NumPy works this out anew each time
