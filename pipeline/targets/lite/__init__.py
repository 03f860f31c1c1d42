"""The targets `arm` and `opencl`: a model as Paddle-Lite 2.12's optimiser leaves it."""

from tensortap.pipeline.targets.lite.arithmetic import ON_ARM, ON_OPENCL
from tensortap.pipeline.targets.lite.fusions import fuse_for_arm, fuse_for_opencl
from tensortap.pipeline.targets.lite.names import with_lite_ops
from tensortap.pipeline.targets.lite.placement import place_on_arm, place_on_opencl
from tensortap.pipeline.targets.lite.pools import lite_pools
from tensortap.pipeline.targets.target import Target

TARGETS = (
    Target("arm", "fp32", (with_lite_ops, fuse_for_arm), place_on_arm, lite_pools, ON_ARM),
    Target(
        "opencl", "fp16", (with_lite_ops, fuse_for_opencl), place_on_opencl, lite_pools, ON_OPENCL
    ),
)
