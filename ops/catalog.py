"""Finds the kernel for an operator, among all the families in `kernels/`."""

import importlib
import pkgutil

from tensortap.ops import kernels
from tensortap.ops.registry import KERNELS, Kernel

for _family in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
    importlib.import_module(_family.name)


def find_kernel(domain: str, name: str, opset: int) -> Kernel | None:
    """Of two kernels for the same opset, the one registered later wins."""
    newest_first = reversed(KERNELS.get((domain, name), ()))
    candidates = (kernel for kernel in newest_first if kernel.since <= opset)
    return max(candidates, key=lambda kernel: kernel.since, default=None)
