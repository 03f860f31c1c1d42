"""A digest of content that is the same in every process, wherever the files lie."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping

import numpy as np

from tensortap.pipeline.sources import FileSource, MemorySource, read_whole


def fingerprint(*values: object) -> str:
    """Of graphs and their weights, arrays, and plain values in any nesting."""
    digest = hashlib.sha256()
    for part in _parts(values):
        digest.update(part)
    return digest.hexdigest()[:16]


def _parts(value: object) -> Iterator[bytes]:
    if isinstance(value, FileSource | MemorySource):
        value = read_whole(value)
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, set | frozenset):
        value = sorted(map(fingerprint, value))
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield value.tobytes()
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}]".encode()
        for item in value:
            yield from _parts(item)
    else:  # a function's own text would hold its address
        yield f"{getattr(value, '__qualname__', value)!r},".encode()
