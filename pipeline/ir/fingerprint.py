"""A digest of content that is the same in every process, wherever the files lie."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping

import numpy as np

from tensortap.pipeline.ir.sources import FileSource, MemorySource, read_whole

# A field with this mark counts only where it holds something, so that stored batches resume.
OPTIONAL = "optional"


def fingerprint(*values: object) -> str:
    """Of graphs and their weights, arrays, and plain values in any nesting."""
    digest = hashlib.sha256()
    _feed(digest.update, values)
    return digest.hexdigest()[:16]


def _feed(update: Callable[[bytes], None], value: object) -> None:
    if isinstance(value, (str, int)) or value is None:  # most values, so they come first
        update(f"{value!r},".encode())
    elif isinstance(value, (list, tuple)):
        update(b"[%d]" % len(value))
        for item in value:
            _feed(update, item)
    elif isinstance(value, np.ndarray):
        _feed(update, (value.dtype.name, value.shape))
        update(value.tobytes())
    elif isinstance(value, (FileSource, MemorySource)):
        _feed(update, read_whole(value))
    elif dataclasses.is_dataclass(value):
        fields = ((x, getattr(value, x.name)) for x in dataclasses.fields(value) if x.compare)
        _feed(update, [held for x, held in fields if OPTIONAL not in x.metadata or held])
    elif isinstance(value, Mapping):
        _feed(update, list(value.items()))
    elif isinstance(value, (set, frozenset)):
        _feed(update, sorted(map(fingerprint, value)))
    else:  # a function's own text would hold its address
        _feed(update, repr(getattr(value, "__qualname__", value)))
