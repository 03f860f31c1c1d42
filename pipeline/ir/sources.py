"""Weights and inputs, as sources that a task reads by slice on the worker where it runs."""

import functools
import math
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self

import cachetools
import numpy as np

from tensortap.ops.blocks import Block, cut, splits
from tensortap.ops.tensors import Array, TensorType, compute_dtype
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.numerics.policy import Format

# Arrays up to this size are known to the planner.
SMALL_VALUES = 1024
_CACHE_BYTES = 512 << 20
_BLOCK_BYTES = 16 << 20
_SMALL_WEIGHTS_KEPT = 8192
_MAPPED_BYTES = 64 << 20  # a larger block stays in its file, where the system can page it out


class Source(Protocol):
    """Hashable, and equal only to a source with the same values."""

    def __hash__(self) -> int: ...

    @property
    def type(self) -> TensorType: ...

    def read(self, block: Block) -> Array: ...


@dataclass(frozen=True, slots=True)
class MemorySource:
    array: Array = field(compare=False)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def type(self) -> TensorType:
        return TensorType.of(self.array)

    def read(self, block: Block) -> Array:
        return np.asarray(self.array[block.index])


class AttributeValue(MemorySource):
    """A weight that the model holds as an op's attribute. Like one, it is never rounded."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class FileStamp:
    """A file as it was when the model was loaded."""

    path: str
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> Self:
        status = path.stat()
        return cls(str(path.resolve()), status.st_size, status.st_mtime_ns)

    def is_current(self) -> bool:
        path = Path(self.path)
        return path.is_file() and self.of(path) == self


@dataclass(frozen=True, slots=True)
class FileSource:
    """A row-major array that lies in a file."""

    file: FileStamp
    offset: int
    type: TensorType

    def __hash__(self) -> int:
        return hash((self.file.path, self.offset))  # quicker than every field, at each read

    def read(self, block: Block) -> Array:
        if not self.file.is_current():
            raise UserError(f"{self.file.path} changed after the model was loaded. Load it again.")
        if not block.size:  # an empty file cannot be mapped
            return np.empty(block.shape, self.type.dtype)
        mapped = np.memmap(self.file.path, self.type.dtype, "r", self.offset, self.type.shape)
        values = np.asarray(mapped[block.index])
        return values if values.nbytes > _MAPPED_BYTES else values.copy()


@dataclass(frozen=True, slots=True)
class Recipe:
    """A weight that is computed from others where it is read, as `function(block, *operands)`."""

    function: Callable[..., Array]
    operands: tuple[Source | float, ...]
    type: TensorType

    def read(self, block: Block) -> Array:
        with np.errstate(all="ignore"):  # a NaN is no error here: it is shown in its layer's row
            return np.asarray(self.function(block, *self.operands), self.type.dtype)


def read_whole(source: Source) -> Array:
    return source.read(Block.whole(source.type.shape))


def small_blocks(kind: TensorType) -> list[Block]:
    """At least one block, in which a source of any size is read in bounded memory."""
    finest, *_ = *splits(kind.shape, math.ceil(kind.nbytes / _BLOCK_BYTES)), ()
    return cut(kind.shape, finest)


def small_value(source: Source) -> Array | None:
    return read_whole(source) if source.type.size <= SMALL_VALUES else None


def read_weight(source: Source, block: Block, form: Format | None) -> Array:
    """A block of a weight as kernels take it, from this process's bounded caches."""
    is_small = isinstance(source, MemorySource) and source.array.size <= SMALL_VALUES
    return (_small_weights if is_small else _weights)(source, block, form)


def forget_weights() -> None:
    """For a job that goes through many versions of a model, and will not return to the last."""
    _weights.cache_clear()


def _prepared(source: Source, block: Block, form: Format | None) -> Array:
    values = source.read(block)
    mapped = values.nbytes > _MAPPED_BYTES  # kernels take strided arrays too
    values = np.asarray(values, compute_dtype(source.type.dtype), order="K" if mapped else "C")
    weight = values.view() if form is None else form.round_in_place(values.copy(), block)
    weight.flags.writeable = False
    return weight


# Most reads are of scalars and per-channel vectors, for which a bound by count is far quicker.
_small_weights = functools.lru_cache(_SMALL_WEIGHTS_KEPT)(_prepared)
_weights = cachetools.cached(
    cachetools.LRUCache(_CACHE_BYTES, getsizeof=lambda array: max(array.nbytes, 1024)),
    lock=threading.Lock(),
)(_prepared)
