"""The targets `arm` and `opencl`: a model as Paddle-Lite 2.12's optimiser leaves it."""

from tensortap.pipeline.targets.lite.arithmetic import ON_ARM, ON_OPENCL
from tensortap.pipeline.targets.lite.fusions import fuse_for_arm, fuse_for_opencl
from tensortap.pipeline.targets.lite.names import with_lite_ops
from tensortap.pipeline.targets.lite.placement import place_on_arm, place_on_opencl
from tensortap.pipeline.targets.lite.pools import lite_pools
from tensortap.pipeline.targets.schemes import PADDLE_LITE
from tensortap.pipeline.targets.target import Target

_FOR_ARM, _FOR_OPENCL = (with_lite_ops, fuse_for_arm), (with_lite_ops, fuse_for_opencl)

TARGETS = (
    Target("arm", "fp32", _FOR_ARM, place_on_arm, lite_pools, ON_ARM, PADDLE_LITE),
    Target("opencl", "fp16", _FOR_OPENCL, place_on_opencl, lite_pools, ON_OPENCL, PADDLE_LITE),
)
