"""The targets `ascend310` and `ascend910b`."""

from tensortap.pipeline.targets.ascend.targets import TARGETS

__all__ = ["TARGETS"]
