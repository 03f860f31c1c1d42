"""Per-layer precision profiles of neural networks, without the device.

The names in `__all__` are the public interface. Everything in the subpackages is internal.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensortap.pipeline.errors import RunFailed, UserError
    from tensortap.pipeline.plugins import register_op
    from tensortap.workflows.batch import batch
    from tensortap.workflows.batching.result import Batch, open_batch
    from tensortap.workflows.profile import Profiler
    from tensortap.workflows.run import Run, open_run

__all__ = [
    "Batch",
    "Profiler",
    "Run",
    "RunFailed",
    "UserError",
    "batch",
    "open_batch",
    "open_run",
    "register_op",
]

# Imported on first use: the command line and the workers each need only a part.
_HOMES = {
    "Batch": "workflows.batching.result",
    "batch": "workflows.batch",
    "open_batch": "workflows.batching.result",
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
