"""Finds the kernel for an operator, among all the families that register one."""

import importlib
import pkgutil

from tensortap.ops import arithmetic, kernels, layouts, vision
from tensortap.ops.arithmetic.device import attach_to_kernels
from tensortap.ops.kernels.registry import KERNELS, Kernel

for _package in (kernels, arithmetic, layouts, vision):
    for _family in pkgutil.iter_modules(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_family.name)
attach_to_kernels()


def find_kernel(domain: str, name: str, opset: int) -> Kernel | None:
    """Of two kernels for the same opset, the one registered later wins."""
    newest_first = reversed(KERNELS.get((domain, name), ()))
    candidates = (kernel for kernel in newest_first if kernel.since <= opset)
    return max(candidates, key=lambda kernel: kernel.since, default=None)
