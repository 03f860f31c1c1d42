"""The two steps that every scheme is made of, in fp16, and in float32 to see how far they reach."""

from typing import NamedTuple

import numpy as np

from tensortap.ops.buffers import empty
from tensortap.ops.jit.compiled import called, compiled, inlined, readonly
from tensortap.ops.jit.halves import HALF_LANES, HALF_STORAGE, add_product, from_halves, to_halves
from tensortap.ops.jit.products import TILE_FILTERS
from tensortap.ops.jit.vectors import (
    Pointer,
    Vector,
    address,
    filled,
    load,
    load_part,
    store,
    store_part,
)
from tensortap.ops.tensors import FLOAT32, Array


class Terms(NamedTuple):
    """Term k of column n is `values[base + offsets[k] + n]`, which spares a copy for each tap.

    Each of `groups` has that base, and the first and the end of the rows of factors that use it.
    """

    values: Array
    offsets: Array
    groups: Array
    columns: int


class Adder:
    """In fp16. All arrays but `Terms.values` are float32."""

    def held(self, x: Array) -> Array:
        """Flat and rounded, as `Terms.values`. A vector may be read from its last value."""
        out = empty((x.size + HALF_LANES,), HALF_STORAGE)
        _narrow(_flat(x), out)
        return out

    def add(self, a: Array | float, b: Array, factor: float = 1) -> Array:
        """a + b * factor."""
        out = empty(b.shape, FLOAT32)
        _add(_flat(np.broadcast_to(a, b.shape)), _flat(b), FLOAT32.type(factor), out.reshape(-1))
        return out

    def chain(self, factors: Array, terms: Terms, start: Array) -> Array:
        """For each row of factors and each column: its start, plus each product in turn."""
        out = empty((len(factors), terms.columns), FLOAT32)
        places = readonly(terms.offsets), readonly(terms.groups)
        _chain(self.held(factors), self.held(start), terms.values, *places, out)
        return out


class Watcher(Adder):
    """In float32. `peak` is the largest finite magnitude of any total so far."""

    peak = 0.0

    def held(self, x: Array) -> Array:
        return _flat(x)

    def add(self, a: Array | float, b: Array, factor: float = 1) -> Array:
        out = np.asarray(a + b * FLOAT32.type(factor))
        self.peak = max(self.peak, finite_peak(out))
        return out

    def chain(self, factors: Array, terms: Terms, start: Array) -> Array:
        out = np.repeat(np.asarray(start, FLOAT32)[:, None], terms.columns, 1)
        places = readonly(terms.offsets), readonly(terms.groups)
        peaks = _watch(readonly(np.asarray(factors, FLOAT32)), terms.values, *places, out)
        self.peak = max(self.peak, finite_peak(peaks))
        return out


def finite_peak(x: Array) -> float:
    return float(np.max(np.abs(x), initial=0, where=np.isfinite(x)))


def _flat(x: Array) -> Array:
    return readonly(np.asarray(x, FLOAT32)).reshape(-1)


@inlined
def _fetched(x: Array, at: int) -> Vector:
    return to_halves(load_part(address(x, at), min(x.size - at, HALF_LANES), HALF_LANES))


@compiled
def _narrow(x: Array, out: Array) -> None:
    for at in range(0, x.size, HALF_LANES):
        store(address(out, 0), at, _fetched(x, at))


@compiled
def _add(a: Array, b: Array, factor: np.float32, out: Array) -> None:
    held = np.empty(HALF_LANES, HALF_STORAGE)
    store(address(held, 0), 0, to_halves(filled(factor, HALF_LANES)))
    for at in range(0, out.size, HALF_LANES):
        total = add_product(_fetched(a, at), held[0], _fetched(b, at))
        store_part(address(out, at), min(out.size - at, HALF_LANES), from_halves(total))


@compiled
def _chain(
    factors: Array, start: Array, values: Array, offsets: Array, groups: Array, out: Array
) -> None:
    count, columns = len(offsets), out.shape[1]
    for group in range(len(groups)):
        first, stop = groups[group, 1], groups[group, 2]
        for left in range(0, columns, HALF_LANES):
            terms = address(values, groups[group, 0] + left), address(offsets, 0), count
            width = min(HALF_LANES, columns - left)
            for top in range(first, stop, TILE_FILTERS):
                rows, target = min(TILE_FILTERS, stop - top), address(out, top * columns + left)
                given = address(factors, top * count), address(start, top), terms
                if rows == 1:
                    store_part(target, width, from_halves(_one_row(*given)))
                    continue
                totals = _tile(*given, rows - 1)
                for row in range(TILE_FILTERS):  # a fixed count, so that they stay in registers
                    if row < rows:
                        store_part(address(target, row * columns), width, from_halves(totals[row]))


@inlined
def _one_row(factors: Pointer, start: Pointer, terms: tuple[Pointer, Pointer, int]) -> Vector:
    (values, offsets, count), total = terms, filled(start[0], HALF_LANES)
    for k in range(count):
        total = add_product(total, factors[k], load(values, offsets[k], HALF_LANES))
    return total


@inlined
def _tile(
    w0: Pointer, start: Pointer, terms: tuple[Pointer, Pointer, int], last: int
) -> tuple[Vector, ...]:
    """Six rows at once, which hides the wait for each total. A short tile repeats its last row."""
    values, offsets, count = terms
    r2, r3, r4 = min(2, last), min(3, last), min(4, last)
    w1, w2, w3 = address(w0, count), address(w0, r2 * count), address(w0, r3 * count)
    w4, w5 = address(w0, r4 * count), address(w0, last * count)
    t0, t1 = filled(start[0], HALF_LANES), filled(start[1], HALF_LANES)
    t2, t3 = filled(start[r2], HALF_LANES), filled(start[r3], HALF_LANES)
    t4, t5 = filled(start[r4], HALF_LANES), filled(start[last], HALF_LANES)
    for k in range(count):
        x = load(values, offsets[k], HALF_LANES)
        t0, t1, t2 = add_product(t0, w0[k], x), add_product(t1, w1[k], x), add_product(t2, w2[k], x)
        t3, t4, t5 = add_product(t3, w3[k], x), add_product(t4, w4[k], x), add_product(t5, w5[k], x)
    return t0, t1, t2, t3, t4, t5


@compiled
def _watch(factors: Array, values: Array, offsets: Array, groups: Array, out: Array) -> Array:
    peaks = np.zeros(out.shape[1], np.float32)
    for group in range(len(groups)):
        for row in range(groups[group, 1], groups[group, 2]):
            for k in range(len(offsets)):
                _watch_term(
                    out[row], factors[row, k], values[groups[group, 0] + offsets[k] :], peaks
                )
    return peaks


@called
def _watch_term(totals: Array, factor: np.float32, values: Array, peaks: Array) -> None:
    for n in range(totals.size):
        totals[n] += factor * values[n]
        peaks[n] = max(peaks[n], np.abs(totals[n]))
