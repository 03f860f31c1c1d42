"""Winograd's convolution, with each step of its transforms rounded in the order that runtimes use.

A transform maps the values along one axis of a tile to new ones. `f(a, b, c)` is a + b * c.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tensortap.ops.arithmetic.adders import Adder
from tensortap.ops.arithmetic.schemes import Chains, Winograd
from tensortap.ops.arithmetic.sums import multiplied, padded
from tensortap.ops.buffers import contiguous
from tensortap.ops.conv.windows import Window
from tensortap.ops.tensors import FLOAT32, Array

_ROOT = math.sqrt(2)


class _Step(Protocol):
    def __call__(self, a: Array | float, b: Array, factor: float = 1) -> Array: ...


_Transform = Callable[[_Step, Array], list[Array]]


def _both(f: _Step, a: Array, b: Array) -> list[Array]:
    return [f(a, b), f(a, b, -1)]


def _from_4(f: _Step, r: Array) -> list[Array]:
    return [f(r[0], r[2], -1), *_both(f, r[2], r[1]), f(r[3], r[1], -1)]


def _4_to_2(f: _Step, r: Array) -> list[Array]:
    return [f(f(r[0], r[1]), r[2]), f(f(r[1], r[2], -1), r[3])]


def _from_6(f: _Step, r: Array) -> list[Array]:
    even, odd = f(r[4], r[2], -4), f(r[3], r[1], -4)
    wide = _both(f, f(r[4], r[2], -1), f(0, f(r[3], r[1], -1), 2))
    return [
        f(even, f(r[2], r[0], -4), -1),
        *_both(f, even, odd),
        *wide,
        f(f(r[5], r[3], -4), odd, -1),
    ]


def _6_to_4(f: _Step, r: Array) -> list[Array]:
    (sum1, gap1), (sum2, gap2) = _both(f, r[1], r[2]), _both(f, r[3], r[4])
    return [
        f(f(r[0], sum1), sum2),
        f(f(gap1, gap2), gap2),
        f(sum1, sum2, 4),
        f(f(gap1, gap2, 8), r[5]),
    ]


def _6_to_2(f: _Step, r: Array) -> list[Array]:
    (sum1, gap1), (sum2, gap2) = _both(f, r[1], r[2]), _both(f, r[3], r[4])
    return [f(f(r[0], sum1), sum2), f(f(gap1, gap2, 2), r[5])]


def _from_6_balanced(f: _Step, r: Array) -> list[Array]:
    narrow = _both(f, f(r[4], r[2], -2), f(f(0, r[1], -_ROOT), r[3], _ROOT / 2))
    wide = _both(f, f(r[4], r[2], -0.5), f(f(0, r[3], _ROOT), r[1], -_ROOT / 2))
    return [f(f(r[0], r[4]), r[2], -2.5), *narrow, *wide, f(f(r[1], r[5]), r[3], -2.5)]


def _6_to_4_balanced(f: _Step, r: Array) -> list[Array]:
    (sum1, gap1), (sum2, gap2) = _both(f, r[1], r[2]), _both(f, r[3], r[4])
    middle = f(f(0, gap1, _ROOT / 2), gap2, _ROOT), f(f(0, sum1, 0.5), sum2, 2)
    return [f(f(r[0], sum1), sum2), *middle, f(f(r[5], gap1, _ROOT / 4), gap2, 2 * _ROOT)]


def _from_8(f: _Step, r: Array) -> list[Array]:
    return [
        f(f(r[0], r[6], -1), f(r[4], r[2], -1), 5.25),
        *_both(f, f(f(r[2], r[6]), r[4], -4.25), f(f(r[1], r[5]), r[3], -4.25)),
        *_both(f, f(f(r[6], r[2], 0.25), r[4], -1.25), f(f(f(0, r[1], 0.5), r[3], -2.5), r[5], 2)),
        *_both(f, f(r[6], f(r[2], r[4], -1.25), 4), f(f(f(0, r[1], 2), r[3], -2.5), r[5], 0.5)),
        f(f(r[7], r[1], -1), f(r[3], r[5], -1), 5.25),
    ]


def _8_to_6(f: _Step, r: Array) -> list[Array]:
    sums, gaps = zip(*(_both(f, r[at], r[at + 1]) for at in (1, 3, 5)), strict=True)
    rows = enumerate((gaps, sums, gaps, sums), 1)
    return [
        f(f(r[0], f(sums[1], sums[2], 32)), sums[0]),
        *(f(f(x[0], x[1], 2**power), x[2], 2 ** (5 - power)) for power, x in rows),
        f(f(r[7], f(gaps[2], gaps[1], 32)), gaps[0]),
    ]


class _Algorithm(NamedTuple):
    """A filter is evaluated as a polynomial at 0, at ± each of `points`, and at infinity.

    `divisors` are those of the value at 0, and of each such pair.
    """

    inward: _Transform
    outward: _Transform
    points: Sequence[float]
    divisors: Sequence[float]

    def filter_matrix(self, taps: int) -> Array:
        points = [0, *(sign * point for point in self.points for sign in (1, -1))]
        rows = np.vander(points, taps, increasing=True) / np.repeat(self.divisors, 2)[1:, None]
        return np.vstack([rows, np.eye(taps)[-1]])


_ALGORITHMS = {
    (Winograd(2), 3): _Algorithm(_from_4, _4_to_2, [1], [1, 2]),
    (Winograd(4), 3): _Algorithm(_from_6, _6_to_4, [1, 2], [4, -6, 24]),
    (Winograd(2), 5): _Algorithm(_from_6, _6_to_2, [1, 2], [4, -6, 24]),
    (Winograd(4, "balanced"), 3): _Algorithm(
        _from_6_balanced, _6_to_4_balanced, [_ROOT / 2, _ROOT], [1, -1.5, 6]
    ),
    (Winograd(6), 3): _Algorithm(_from_8, _8_to_6, [1, 2, 0.5], [1, -4.5, 90, 45]),
}


def convolved_in_tiles(
    adder: Adder, scheme: Winograd, x: Array, w: Array, bias: Array | None, window: Window
) -> Array:
    taps, tile = window[0].taps, scheme.tile
    algorithm, side = _ALGORITHMS[scheme, taps], tile + taps - 1
    counts = [math.ceil(axis.positions / tile) for axis in window]
    image = padded(x, window, [count * tile + taps - 1 for count in counts])
    tiles = np.lib.stride_tricks.sliding_window_view(image, (side, side), (2, 3))[
        :, :, ::tile, ::tile
    ]
    # Each pass takes the first axis, and the second finds the other there: (x, y), then (y, x).
    along_rows = algorithm.inward(adder.add, contiguous(tiles.transpose(5, 4, 1, 0, 2, 3)))
    values = np.stack(algorithm.inward(adder.add, np.stack(along_rows, 1)))
    matrix = algorithm.filter_matrix(taps)
    filters = (np.kron(matrix, matrix) @ w.reshape(-1, taps * taps).T).astype(FLOAT32)
    products = multiplied(
        adder,
        Chains(),
        filters.reshape(side, side, *w.shape[:2]),
        values.reshape(side, side, w.shape[1], -1),
    )
    along_columns = algorithm.outward(adder.add, products)
    out = np.stack(algorithm.outward(adder.add, np.stack(along_columns, 1)))
    if bias is not None:
        out = adder.add(bias[:, None], out)
    out = out.reshape(tile, tile, len(w), len(x), *counts).transpose(3, 2, 4, 1, 5, 0)
    whole = out.reshape(len(x), len(w), *(count * tile for count in counts))
    return whole[..., : window[0].positions, : window[1].positions]
