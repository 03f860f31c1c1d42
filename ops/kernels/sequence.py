"""Operators on sequences: runs of a tensor's rows, which offsets such as [0, 2, 5] mark out."""

import itertools
from collections.abc import Callable

import numpy as np

from tensortap.ops.kernels.registry import op
from tensortap.ops.tensors import Array, DType, TensorType

DOMAIN = "tensortap.sequence"

Known = TensorType | DType


def check_offsets(offsets: Array, rows: int | None = None) -> None:
    """Raise a ValueError that says how the offsets fail to divide `rows` rows."""
    if offsets.ndim != 1 or not offsets.size:
        raise ValueError("the offsets are not a list that starts at 0")
    if offsets[0] != 0:
        raise ValueError(f"the offsets start at {offsets[0]}, not at 0")
    if (falls := np.flatnonzero(offsets[1:] < offsets[:-1])).size:
        raise ValueError(
            f"the offsets decrease from {offsets[falls[0]]} to {offsets[falls[0] + 1]}"
        )
    if rows not in (None, offsets[-1]):
        raise ValueError(f"the offsets end at {offsets[-1]}, not at {rows}")


def _lengths(offsets: Array, rows: int | None = None) -> Array:
    check_offsets(offsets, rows)
    return np.diff(offsets)


def _per_row(values: Array, like: Array) -> Array:
    return values.reshape(-1, *(1,) * (like.ndim - 1))


def _dtype(x: Known) -> DType:
    return x.dtype if isinstance(x, TensorType) else x


def _with_rows(x: Known, rows_like: Known, fewer: int = 0) -> tuple[Known]:
    if isinstance(x, TensorType) and isinstance(rows_like, TensorType):
        return (TensorType((max(rows_like.shape[0] - fewer, 0), *x.shape[1:]), x.dtype),)
    return (_dtype(x),)


def _sums(x: Array, starts: Array, _: Array) -> Array:
    return np.add.reduceat(x, starts)


# From the rows, and the start and length of each sequence that is not empty.
POOLS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "AVERAGE": lambda x, starts, n: _sums(x, starts, n) / _per_row(n, x).astype(x.dtype),
    "FIRST": lambda x, starts, _: x[starts],
    "LAST": lambda x, starts, n: x[starts + n - 1],
    "MAX": lambda x, starts, _: np.maximum.reduceat(x, starts),
    "SQRT": lambda x, starts, n: _sums(x, starts, n) / np.sqrt(_per_row(n, x)).astype(x.dtype),
    "SUM": _sums,
}


@op("SequencePool", domain=DOMAIN, types=lambda x, offsets, **_: _with_rows(x, offsets, fewer=1))
def sequence_pool(x: Array, offsets: Array, *, mode: str, pad_value: float = 0.0) -> Array:
    lengths = _lengths(offsets, len(x))
    out, filled = np.full((len(lengths), *x.shape[1:]), pad_value, x.dtype), lengths > 0
    out[filled] = POOLS[mode](x, offsets[:-1][filled], lengths[filled])
    return out


@op("SequenceSoftmax", domain=DOMAIN, types=lambda x, offsets: (x,))
def sequence_softmax(x: Array, offsets: Array) -> Array:
    lengths = _lengths(offsets, len(x))
    weights = np.exp(x - sequence_pool(x, offsets, mode="MAX").repeat(lengths, axis=0))
    return np.asarray(weights / sequence_pool(weights, offsets, mode="SUM").repeat(lengths, axis=0))


def _expand_as_types(x: Known, y: Known, offsets: Known) -> tuple[Known]:
    if isinstance(x, TensorType) and isinstance(offsets, TensorType):
        _check_counts(x.shape[0], offsets.size - 1)
    return _with_rows(x, y)


def _check_counts(to_repeat: int, sequences: int) -> None:
    if to_repeat != sequences:
        raise ValueError(f"X has {to_repeat} items to repeat, but Y has {sequences} sequences")


@op("SequenceExpandAs", domain=DOMAIN, types=_expand_as_types)
def sequence_expand_as(x: Array, y: Array, offsets: Array) -> Array:
    """Repeat row i of `x` once for each row in sequence i of `y`."""
    _check_counts(len(x), offsets.size - 1)
    return x.repeat(_lengths(offsets, len(y)), axis=0)


@op("SequenceExpand", domain=DOMAIN, outputs=2, types=lambda x, y, *_: (_dtype(x), _dtype(y)))
def sequence_expand(x: Array, repeats: Array, offsets: Array | None = None) -> tuple[Array, Array]:
    """Repeat sequence i of `x` by the length of sequence i in `repeats`, and give the new offsets.

    Without offsets, each row of `x` is a sequence.
    """
    offsets = np.arange(len(x) + 1) if offsets is None else offsets
    _check_counts(offsets.size - 1, repeats.size - 1)
    times = _lengths(repeats)
    lengths = _lengths(offsets, len(x)).repeat(times)
    expanded = np.cumulative_sum(lengths, include_initial=True)
    shifts = offsets[:-1].repeat(times) - expanded[:-1]
    return x[np.arange(expanded[-1]) + shifts.repeat(lengths)], expanded


@op("LodReset", domain=DOMAIN, types=lambda x, offsets: (x,))
def lod_reset(x: Array, offsets: Array) -> Array:
    check_offsets(offsets, len(x))
    return x


def _places(offsets: Array, rows: int | None = None) -> tuple[Array, Array, Array]:
    """For each row: its sequence, its place in that, and that one's length."""
    lengths = _lengths(offsets, rows)
    owners = np.arange(len(lengths)).repeat(lengths)
    return owners, np.arange(len(owners)) - offsets[owners], lengths[owners]


@op("SequenceReverse", domain=DOMAIN, types=lambda x, offsets: (x,))
def sequence_reverse(x: Array, offsets: Array) -> Array:
    owners, places, lengths = _places(offsets, len(x))
    return np.asarray(x[offsets[owners] + lengths - 1 - places])


@op("SequencePad", domain=DOMAIN, outputs=2, types=lambda x, y, _, **__: (_dtype(x), _dtype(y)))
def sequence_pad(
    x: Array, offsets: Array, value: Array, *, length: int = -1
) -> tuple[Array, Array]:
    """A row for each sequence, by default as long as the longest. Also their lengths."""
    (owners, places, _), lengths = _places(offsets, len(x)), np.diff(offsets)
    if 0 <= length < lengths.max(initial=0):
        raise ValueError(f"a sequence has {lengths.max()} rows, and padded_length is {length}")
    out = np.empty(
        (len(lengths), length if length >= 0 else lengths.max(initial=0), *x.shape[1:]), x.dtype
    )
    out[...] = value.reshape(x.shape[1:] if value.size > 1 else ())
    out[owners, places] = x
    return out, lengths


@op("SequenceUnpad", domain=DOMAIN, outputs=2, types=lambda x, y: (_dtype(x), _dtype(y)))
def sequence_unpad(x: Array, lengths: Array) -> tuple[Array, Array]:
    offsets = np.cumulative_sum(lengths.ravel(), include_initial=True)
    if lengths.size != len(x) or lengths.max(initial=0) > x.shape[1]:
        raise ValueError(f"the lengths do not fit {len(x)} sequences of {x.shape[1]} rows")
    owners, places, _ = _places(offsets)
    return x[owners, places].reshape(len(owners), *(x.shape[2:] or (1,))), offsets


def _windows_types(x: Known, offsets: Known, *, start: int, length: int) -> tuple[Known]:
    return (
        TensorType((x.shape[0], x.shape[1] * length), x.dtype) if isinstance(x, TensorType) else x,
    )


@op("SequenceWindows", domain=DOMAIN, types=_windows_types)
def sequence_windows(x: Array, offsets: Array, *, start: int, length: int) -> Array:
    """Beside each row, those from `start` rows after it, with zeros outside its sequence."""
    (_, places, lengths), shifts = _places(offsets, len(x)), np.arange(start, start + length)
    inside = (places[:, None] + shifts >= 0) & (places[:, None] + shifts < lengths[:, None])
    rows = x.take(np.arange(len(x))[:, None] + shifts, 0, mode="clip")
    return np.where(inside[..., None], rows, 0).reshape(len(x), length * x.shape[1])


@op("Viterbi", domain=DOMAIN, types=lambda x, y, _: (_dtype(y),))
def viterbi(scores: Array, offsets: Array, transitions: Array) -> Array:
    """The best tags. `transitions` has a row to start, one to end, and one from each tag."""
    check_offsets(offsets, len(scores))
    tags = np.zeros((len(scores), 1), np.int64)
    for start, stop in (span for span in itertools.pairwise(offsets) if span[0] < span[1]):
        best, sources = transitions[0] + scores[start], []
        for row in scores[start + 1 : stop]:
            paths = best[:, None] + transitions[2:]
            best = paths.max(0) + row
            sources.append(paths.argmax(0))
        tags[stop - 1] = (best + transitions[1]).argmax()
        for at in reversed(range(start, stop - 1)):
            tags[at] = sources[at - start][tags[at + 1]]
    return tags
