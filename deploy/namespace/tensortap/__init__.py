"""Per-layer precision profiles of neural networks, without the device.

The names in `__all__` are the public interface. Everything in the subpackages is internal.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensortap.pipeline.errors import RunFailed, UserError
    from tensortap.pipeline.plugins import register_op
    from tensortap.workflows.profile import Profiler
    from tensortap.workflows.run import Run, open_run

__all__ = ["Profiler", "Run", "RunFailed", "UserError", "open_run", "register_op"]

# Imported on first use: the command line and the workers each need only a part.
_HOMES = {
    "Profiler": "workflows.profile",
    "Run": "workflows.run",
    "RunFailed": "pipeline.errors",
    "UserError": "pipeline.errors",
    "open_run": "workflows.run",
    "register_op": "pipeline.plugins",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
