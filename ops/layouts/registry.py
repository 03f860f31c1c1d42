"""The table of layouts. Every module of this package is imported to fill it."""

from collections.abc import Callable
from typing import NamedTuple

from tensortap.ops.tensors import Array, Shape, TensorType

# What devices call the row-major order in which kernels compute.
PLAIN = frozenset({"NCHW", "NCDHW", "ND"})


class Layout(NamedTuple):
    """`pack` takes a plain array, and `unpack` a packed one with the plain shape to restore."""

    name: str
    packed_shape: Callable[[TensorType], Shape]
    pack: Callable[[Array], Array]
    unpack: Callable[[Array, Shape], Array]


LAYOUTS: dict[str, Layout] = {}


def register(layout: Layout) -> Layout:
    LAYOUTS[layout.name] = layout
    return layout
