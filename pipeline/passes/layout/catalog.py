"""Every layout rewrite."""

from tensortap.pipeline.passes.layout import (
    box_head,
    concat,
    depth_to_space,
    products,
    rows,
    shuffle,
    space_to_depth,
    split,
    transposes,
)

_MODULES = (
    transposes,
    rows,
    products,
    shuffle,
    box_head,
    space_to_depth,
    depth_to_space,
    concat,
    split,
)
REWRITES = tuple(module.REWRITE for module in _MODULES)
