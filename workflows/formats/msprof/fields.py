"""Makes a task of a row's fields, which msprof spells alike in its tables and its database."""

import functools
import itertools
import re
import sys
from collections.abc import Hashable, MutableSequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensortap.ops.tensors import Shape
from tensortap.pipeline.analysis.transdata.tasks import Operand, Task


@dataclass(slots=True)
class Rows:
    """A file's tasks, in columns. `runs` tell apart its devices, models and iterations."""

    tasks: list[Task] = field(default_factory=list)
    runs: list[Hashable] = field(default_factory=list)
    durations_us: MutableSequence[float] = field(default_factory=list)
    starts: MutableSequence[float] = field(default_factory=list)

    def add(self, task: Task, duration_us: float, run: Hashable = (), start: float = 0.0) -> None:
        self.tasks.append(task)
        self.runs.append(run)
        self.durations_us.append(duration_us)
        self.starts.append(start)


_MISSING = ("", "N/A")
_COMMUNICATION = ("HCCL", "COMMUNICATION")
_TRANSDATA_TYPE = re.compile(r"TransData(Special|RNN)?(_.*)?", re.I)
# A task that was fused with a conversion, or that clears memory for one, has more after this.
_TRANSDATA_NAME = re.compile(r"(trans_)?TransData(_|-op)?\d*|aclnn\w*_TransData", re.I)
_SHAPE = re.compile(r"(\d{1,18}(,\d{1,18}){0,15})?")
_ITEMSIZES = {"FLOAT": 4, "DOUBLE": 8, "BOOL": 1}


class Fields(NamedTuple):
    name: str
    op: str
    core: str
    input_shapes: str
    input_dtypes: str
    input_formats: str
    output_shapes: str
    output_dtypes: str
    output_formats: str

    @property
    def is_communication(self) -> bool:
        """Such tasks run beside the others, and msprof's own totals leave them out."""
        if self.core.upper() in _MISSING:
            return self.op.lower().startswith("hcom") or self.name.lower().startswith("hcom_")
        return self.core.upper() in _COMMUNICATION

    def task(self, count: int | None = None) -> Task:
        op = "" if self.op.upper() in _MISSING else self.op
        is_transdata = _TRANSDATA_TYPE.fullmatch(op) if op else _TRANSDATA_NAME.fullmatch(self.name)
        return Task(
            self.name or op,
            sys.intern(op),
            bool(is_transdata),
            _operands(self.input_shapes, self.input_dtypes, self.input_formats),
            _operands(self.output_shapes, self.output_dtypes, self.output_formats),
            count,
        )


@functools.lru_cache(1 << 14)
def _operands(*lists: str) -> tuple[Operand, ...]:
    shapes, dtypes, formats = (re.sub(r'[\s"]', "", text).upper() for text in lists)
    if formats in _MISSING:
        return ()
    items = (text.split(";") for text in (shapes, dtypes, formats))
    return tuple(itertools.starmap(_operand, itertools.zip_longest(*items, fillvalue="N/A")))


def _operand(shape: str, dtype: str, layout: str) -> Operand:
    dtype = "" if dtype in _MISSING else dtype.removeprefix("DT_")
    bits = re.search(r"\d{1,3}", dtype)
    itemsize = int(bits[0]) // 8 if bits else _ITEMSIZES.get(dtype, 0)
    # What follows a colon is a group count.
    return Operand(layout.removeprefix("FORMAT_").partition(":")[0], _shape(shape), dtype, itemsize)


def _shape(text: str) -> Shape | None:
    return tuple(map(int, filter(None, text.split(",")))) if _SHAPE.fullmatch(text) else None
