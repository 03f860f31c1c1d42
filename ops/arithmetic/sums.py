"""Matrix products and convolutions, as chains of terms in the order that a scheme gives."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tensortap.ops.arithmetic.adders import Adder, Terms
from tensortap.ops.arithmetic.schemes import Chains
from tensortap.ops.buffers import empty
from tensortap.ops.conv.windows import Window
from tensortap.ops.tensors import FLOAT32, Array


def summed(adder: Adder, scheme: Chains, factors: Array, terms: Terms, bias: Array | None) -> Array:
    """(rows of factors, columns). The bias has a value for each row."""
    zeros, count = np.zeros(len(factors), FLOAT32), len(terms.offsets)
    if scheme.span:
        parts = [slice(at, at + scheme.span) for at in range(0, max(count, 1), scheme.span)]
    else:
        parts = [slice(lane, None, scheme.lanes) for lane in range(scheme.lanes)]
    starts = [bias if scheme.bias_first and bias is not None else zeros] + [zeros] * len(parts)
    totals = [
        adder.chain(factors[:, part], terms._replace(offsets=terms.offsets[part]), start)
        for part, start in zip(parts, starts, strict=False)
    ]
    if scheme.folded:
        totals = [*map(adder.add, totals[: scheme.lanes // 2], totals[scheme.lanes // 2 :])]
    while len(totals) > 1 and not scheme.span:
        totals = [*map(adder.add, totals[::2], totals[1::2])]
    total = functools.reduce(adder.add, totals)
    return total if scheme.bias_first or bias is None else adder.add(bias[:, None], total)


def multiplied(
    adder: Adder, scheme: Chains, a: Array, b: Array, bias: Array | None = None
) -> Array:
    """a @ b, of matrices or of stacks of them."""
    (rows, count), columns = a.shape[-2:], b.shape[-1]
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    numbers = np.arange(math.prod(b.shape[:-2])).reshape(b.shape[:-2])
    bases = np.broadcast_to(numbers * count * columns, stack).ravel()
    factors = np.broadcast_to(a, (*stack, rows, count)).reshape(len(bases) * rows, count)
    groups = _groups(bases, [rows] * len(bases)) if b.ndim > 2 else _groups([0], [len(factors)])
    terms = Terms(adder.held(b), np.arange(count) * columns, groups, columns)
    return summed(adder, scheme, factors, terms, bias).reshape(*stack, rows, columns)


def row_sums(adder: Adder, scheme: Chains, rows: Array, factor: float = 1) -> Array:
    """Of each row of a matrix, with each term times the factor."""
    return multiplied(adder, scheme, np.full((1, rows.shape[1]), factor, FLOAT32), rows.T).ravel()


def convolved(
    adder: Adder,
    scheme: Chains,
    x: Array,
    w: Array,
    bias: Array | None,
    window: Window,
    counts: Sequence[int],
) -> Array:
    """`counts` are the filters of each group."""
    image, shifts = _phases(x, window)
    lengths, per_channel, inputs = image.shape[-len(window) - 1 :], image[0].size, w.shape[1]
    channel, tap = np.divmod(np.arange(inputs * len(shifts)), len(shifts))
    order = np.lexsort((channel, tap, channel // (scheme.channels or inputs)))
    # Every place of the padded image is a column. Those that are no output are dropped below.
    last = np.ravel_multi_index((len(x) - 1, *(axis.positions - 1 for axis in window)), lengths)
    groups = _groups(np.arange(len(counts)) * inputs * per_channel, counts)
    terms = Terms(
        adder.held(image), (channel * per_channel + shifts[tap])[order], groups, int(last) + 1
    )
    totals = summed(adder, scheme, w.reshape(len(w), -1)[:, order], terms, bias)
    steps = np.empty(lengths, FLOAT32).strides
    shape = len(x), len(w), *(axis.positions for axis in window)
    return np.lib.stride_tricks.as_strided(totals, shape, (steps[0], totals.strides[0], *steps[1:]))


def padded(x: Array, window: Window, lengths: Sequence[int]) -> Array:
    """Padded in front as the window says, and then cut or filled to these lengths."""
    if x.shape[2:] == tuple(lengths) and not any(axis.before for axis in window):
        return x
    out = empty((*x.shape[:2], *lengths), FLOAT32)
    out.fill(0)
    inside = unpadded(out, window)
    inside[...] = x[:, :, *[slice(length) for length in inside.shape[2:]]]
    return out


def unpadded(x: Array, window: Window) -> Array:
    """A view of the image itself."""
    return x[:, :, *[slice(axis.before, axis.before + axis.length) for axis in window]]


def _phases(x: Array, window: Window) -> tuple[Array, Array]:
    """The image as (channel, *phase, sample, *place), and where each tap starts in a channel.

    A phase has the values that lie a stride apart, so every tap reads a contiguous run.
    """
    lengths = [axis.positions + (axis.reach - 1) // axis.stride for axis in window]
    pairs = [(length, axis.stride) for length, axis in zip(lengths, window, strict=True)]
    image = padded(x, window, [*map(math.prod, pairs)]).reshape(*x.shape[:2], *np.ravel(pairs))
    image = image.transpose(1, *range(3, image.ndim, 2), 0, *range(2, image.ndim, 2))
    taps = np.indices([axis.taps for axis in window]).reshape(len(window), -1)
    places, phases = np.divmod(taps * [[a.dilation] for a in window], [[a.stride] for a in window])
    return image, np.ravel_multi_index((*phases, 0, *places), image.shape[1:])


def _groups(bases: Array | Sequence[int], counts: Sequence[int]) -> Array:
    ends = np.cumsum(counts, dtype=np.int64)
    return np.stack([np.asarray(bases, np.int64), ends - counts, ends], axis=1)
