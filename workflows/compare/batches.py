"""Finds a sample that ran alone on one side inside the batch that ran on the other."""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.stats.deviation import Deviation
from tensortap.workflows.compare.layouts import read_whole
from tensortap.workflows.compare.statistics import as_row, gap, mean_std_of
from tensortap.workflows.formats.side import Entry, Values

Sides = list[tuple[Entry, Entry]]


def without_batch(sides: Sides) -> tuple[Sides, int | None]:
    """The pairs with a batch cut down to the sample that the other side ran, and that sample."""
    if found := _cut_down(sides):
        return found
    if found := _cut_down(_swapped(sides)):
        return _swapped(found[0]), found[1]
    return sides, None


def _swapped(sides: Sides) -> Sides:
    return [(second, first) for first, second in sides]


def _cut_down(sides: Sides) -> tuple[Sides, int] | None:
    """A batch multiplies the first axis of most tensors. In only a few, that is a fault."""
    sizes = Counter(_samples_in(*pair) for pair in sides if pair[1].shape[:1] == (1,))
    size = max(sizes, key=sizes.__getitem__, default=0)
    on_both = sum(a.shape[:1] == b.shape[:1] == (size,) for a, b in sides)
    if size < 2 or on_both > sizes[size]:
        return None
    sample = _closest_sample([pair for pair in sides if _samples_in(*pair) == size], size)
    return [
        (_one_sample(batch, alone, sample) if _samples_in(batch, alone) == size else batch, alone)
        for batch, alone in sides
    ], sample


def _samples_in(batch: Entry, alone: Entry) -> int:
    """How many of `alone` lie along the first axis of `batch`, or 0."""
    if not (batch.shape and alone.shape and all(alone.shape)) or batch.shape[1:] != alone.shape[1:]:
        return 0
    count, left = divmod(batch.shape[0], alone.shape[0])
    return 0 if left else count


def _closest_sample(batched: Sequence[tuple[Entry, Entry]], size: int) -> int:
    """The earliest tensor that tells the samples apart decides, before a fault can mislead."""
    candidates: Sequence[int] = range(size)
    for batch, alone in batched:
        if len(candidates) > 1 and batch.values and (alone.values or alone.statistics):
            errors = _errors(read_whole(batch).reshape(size, -1), alone)
            least = min(errors[at] for at in candidates)
            candidates = [at for at in candidates if errors[at] == least]
    return candidates[0]


def _errors(samples: Array, alone: Entry) -> list[float]:
    if alone.values:
        single = read_whole(alone)
        return [-Deviation.of(single, sample).snr_db for sample in samples]
    rows = np.array([as_row(mean_std_of([sample])) for sample in samples])
    errors, _ = gap(np.array(as_row(alone.statistics)), rows)
    return list(map(float, errors))


def _one_sample(batch: Entry, alone: Entry, sample: int) -> Entry:
    """The statistics of a batch say nothing of one sample, so only its values are kept."""
    size = math.prod(alone.shape)
    values = functools.partial(_window, batch.values, sample * size, size) if batch.values else None
    return replace(batch, shape=alone.shape, statistics=None, values=values)


def _window(values: Values, start: int, size: int) -> Iterator[Array]:
    for run in values():
        yield run[max(start, 0) : start + size]
        start -= run.size
        if start + size <= 0:
            return
