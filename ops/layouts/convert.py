"""The one primitive of the layers that a target inserts to move or repack a tensor."""

import importlib
import pkgutil

from tensortap.ops import layouts
from tensortap.ops.buffers import copy, empty
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import elementwise, same_type
from tensortap.ops.layouts.registry import LAYOUTS, PLAIN
from tensortap.ops.tensors import Array, TensorType

DOMAIN = "tensortap.device"

for _family in pkgutil.iter_modules(layouts.__path__, f"{layouts.__name__}."):
    importlib.import_module(_family.name)


@op("Convert", domain=DOMAIN, blocks=elementwise, types=same_type)
def convert(x: Array, *, input_format: str = "ND", output_format: str = "ND") -> Array:
    """Kernels compute in the plain layout, so the result is a copy of `x` or `x` itself.

    The repacking is done on scratch memory, for its time. Between plain formats the work is a copy.
    """
    if input_format in PLAIN and output_format in PLAIN:
        return copy(x)
    if input_format not in PLAIN:
        layout = LAYOUTS[input_format]
        layout.unpack(empty(layout.packed_shape(TensorType.of(x)), x.dtype), x.shape)
    if output_format not in PLAIN:
        LAYOUTS[output_format].pack(x)
    return x
