"""Block rules that many operators share.

A rule takes a block of the output, then the kernel's own arguments: a `TensorType` for each
tensor, and the value of each setting and attribute. It returns what the kernel needs in order to
compute that block alone, or None where it cannot.
"""

from collections.abc import Callable
from typing import TypeAlias

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import Array, DType, TensorType

# One entry for each positional argument: a block of it, a value that replaces it, or None for
# the argument as it is. Trailing Nones may be left out.
Needs: TypeAlias = tuple[Block | Array | None, ...]
Rule: TypeAlias = Callable[..., Needs | None]

# A type rule takes the kernel's arguments as a block rule does, and gives each output's type.
# A bare dtype, given or returned, is a tensor whose shape depends on data. A setting whose value is
# not known is given as a tensor is. A ValueError refuses the arguments.
TypeRule: TypeAlias = Callable[..., tuple[TensorType | DType, ...]]


def same_type(x: TensorType | DType, *_: object, **__: object) -> tuple[TensorType | DType]:
    return (x,)


def broadcast(block: Block, x: TensorType | Array | None) -> Block | None:
    """The part of `x` that broadcasts to `block`."""
    if x is None:
        return None
    spans = block.spans[len(block.spans) - x.ndim :]
    kept = ((0, 1) if length == 1 else span for span, length in zip(spans, x.shape, strict=True))
    return Block(tuple(kept), x.shape)


def leading(block: Block, x: TensorType, axes: int) -> Block:
    """The part of `x` that shares the first `axes` spans of `block`."""
    return Block(block.spans[:axes] + Block.whole(x.shape).spans[axes:], x.shape)


def channels(block: Block, x: TensorType | None) -> Block | None:
    """The part of a per-channel vector that the block's channels use."""
    return None if x is None else Block((block.spans[1],), x.shape)


def elementwise(block: Block, *inputs: TensorType | None, **_: object) -> Needs:
    return tuple(broadcast(block, x) for x in inputs)


def per_plane(block: Block, x: TensorType, **_: object) -> Needs | None:
    """For operators that treat each channel of each sample alone."""
    return None if block.cuts_from(2) else (leading(block, x, 2),)


def whole_axes(block: Block, x: TensorType, *axes: int) -> Needs | None:
    """For operators that work along `axes`, and treat each position on the others alone."""
    if block.cuts(*axes):
        return None
    source = Block(block.spans, x.shape)
    for axis in axes:
        source = source.along(axis, (0, x.shape[axis]))
    return (source,)


def along_axis(
    block: Block, x: TensorType, *_: object, axis: int = -1, **__: object
) -> Needs | None:
    """`whole_axes` for the attribute `axis`, where that defaults to the last."""
    return whole_axes(block, x, axis)
