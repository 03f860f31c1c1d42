"""Reads the JSON that Polygraphy saves. Nothing is ever unpickled."""

import base64
import contextlib
import io
import json
import logging
import mmap
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError
from tensortap.workflows.formats.decoding import decoding
from tensortap.workflows.formats.npy import NPY_MAGIC, Npy, check_size, is_real, load_arrays
from tensortap.workflows.formats.side import Entry, Side

_log = logging.getLogger(__name__)
# How an .npy and an .npz file begin. Old releases wrote them as latin-1 text, not as base64.
_RAW_STARTS = ("\x93NUMPY", "PK\x03\x04")
_OPENING = b'"' + base64.b64encode(NPY_MAGIC)


def decode_array(entry: object, where: str) -> Array:
    """The array of `{"array": TEXT}`, bare or under "values". `where` names it in a message."""
    text = _payload(entry, where)
    if not isinstance(text, str):
        raise UserError(f'{where} is not an array as Polygraphy saves it: {{"array": BASE64}}.')
    with decoding(where, "an array as Polygraphy saves it"):
        raw = text.startswith(_RAW_STARTS)
        content = text.encode("latin-1") if raw else base64.b64decode(text, validate=True)
        loaded = load_arrays(content, where)
        (array,) = [loaded] if isinstance(loaded, np.ndarray) else loaded.values()
        return np.asarray(array)


def read_inputs(path: Path) -> dict[str, Array]:
    """The first sample of the list that `--save-inputs` writes, or a bare one."""
    check_size(path.stat().st_size, path)
    try:
        content = json.loads(path.read_bytes())
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    samples = content if isinstance(content, list) else [content]
    if not (samples and isinstance(samples[0], dict)) or "polygraphy_class" in samples[0]:
        raise UserError(
            f"{path} does not hold Polygraphy's inputs. "
            "Make such a file with `polygraphy run --save-inputs`."
        )
    if len(samples) > 1:
        _log.info(f"{path} has {len(samples)} samples; the first is used.")
    return {name: decode_array(entry, f"{name!r} in {path}") for name, entry in samples[0].items()}


def read_results(path: Path) -> list[Side]:
    """A side for each iteration of each runner, in the file that `--save-outputs` writes."""
    outline, spans = _outline(path)
    try:
        iterations = [
            iteration["outputs"].items()
            for _, of_runner in json.loads(outline)["lst"]
            for iteration in of_runner
        ]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise UserError(
            f"{path} is not a whole file of Polygraphy's results. Make one with "
            "`polygraphy run --save-outputs`, or store a run with `tensortap profile -o`."
        ) from None
    return [
        Side(str(path), tuple(_entry(name, saved, spans, path) for name, saved in outputs))
        for outputs in iterations
    ]


class _Span(NamedTuple):
    """Where an array's base64 begins in the file, and how many bytes it decodes to."""

    start: int
    length: int


class _Decoded(io.RawIOBase):
    """The bytes behind a span. Four characters hold three bytes, so any part can be read alone."""

    def __init__(self, path: Path, span: _Span) -> None:
        self._path, self._span, self._position = path, span, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._span.length - self._position
        size = left if size < 0 else min(size, left)
        group, skipped = divmod(self._position, 3)
        with self._path.open("rb") as file:
            file.seek(self._span.start + 4 * group)
            text = file.read(_characters(skipped + size))
        self._position += size
        return base64.b64decode(text, validate=True)[skipped : skipped + size]


def _npy(path: Path, span: _Span, where: str) -> Npy:
    return Npy.of(lambda: cast("IO[bytes]", _Decoded(path, span)), span.length, where)


def _characters(length: int) -> int:
    return (length + 2) // 3 * 4


def _outline(path: Path) -> tuple[bytes, dict[int, _Span]]:
    """The JSON with each array's offset in place of its text, which is skipped and never read."""
    parts, spans, copied, at = [], {}, 0, 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        while (at := text.find(_OPENING, at) + 1) > 0:
            # An array that does not end where its header says stays in, for `decode_array`.
            with contextlib.suppress(UserError):
                span = _Span(at, _npy(path, _Span(at, len(text)), str(path)).end)
                end = at + _characters(span.length)
                if text[end : end + 1] == b'"':
                    parts += [text[copied : at - 1], b"%d" % at]
                    spans[at] = span
                    at = copied = end + 1
        return b"".join([*parts, text[copied:]]), spans


def _entry(name: str, saved: Any, spans: dict[int, _Span], path: Path) -> Entry:
    where = f"{name!r} in {path}"
    offset = _payload(saved, where)
    if isinstance(offset, int) and offset in spans:
        return _npy(path, spans[offset], where).entry(name)
    array = decode_array(saved, where)
    values = (lambda: iter([array.ravel()])) if is_real(array.dtype) else None
    return Entry(name, name, array.shape, array.dtype.name, values=values)


def _payload(entry: object, where: str) -> object:
    if isinstance(entry, dict) and "values" in entry:
        entry = entry["values"]
    if isinstance(entry, dict) and "tensor" in entry:
        raise UserError(f"{where} is a pickled PyTorch tensor. Save it as a NumPy array.")
    return entry.get("array") if isinstance(entry, dict) else None
