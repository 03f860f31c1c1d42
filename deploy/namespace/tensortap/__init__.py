"""Per-layer precision profiles of neural networks, without the device.

The names in `__all__` are the public interface. Everything in the subpackages is internal.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensortap.pipeline.errors import RunFailed, UserError
    from tensortap.pipeline.plugins import register_op
    from tensortap.workflows.apply import Applied, apply
    from tensortap.workflows.batch import batch
    from tensortap.workflows.batching.result import Batch, open_batch
    from tensortap.workflows.compare import Comparison, compare
    from tensortap.workflows.diagnose import Diagnosis, diagnose
    from tensortap.workflows.operators import OperatorList, list_ops
    from tensortap.workflows.preload import Preloaded, preload
    from tensortap.workflows.profile import Profiler
    from tensortap.workflows.report.publish import Report, report
    from tensortap.workflows.run import Run, open_run
    from tensortap.workflows.transdata import TransData, transdata

__all__ = [
    "Applied",
    "Batch",
    "Comparison",
    "Diagnosis",
    "OperatorList",
    "Preloaded",
    "Profiler",
    "Report",
    "Run",
    "RunFailed",
    "TransData",
    "UserError",
    "apply",
    "batch",
    "compare",
    "diagnose",
    "list_ops",
    "open_batch",
    "open_run",
    "preload",
    "register_op",
    "report",
    "transdata",
]

# Imported on first use: the command line and the workers each need only a part.
_HOMES = {
    "RunFailed": "pipeline.errors",
    "UserError": "pipeline.errors",
    "register_op": "pipeline.plugins",
    "Applied": "workflows.apply",
    "apply": "workflows.apply",
    "batch": "workflows.batch",
    "Batch": "workflows.batching.result",
    "open_batch": "workflows.batching.result",
    "Comparison": "workflows.compare",
    "compare": "workflows.compare",
    "Diagnosis": "workflows.diagnose",
    "diagnose": "workflows.diagnose",
    "OperatorList": "workflows.operators",
    "list_ops": "workflows.operators",
    "Preloaded": "workflows.preload",
    "preload": "workflows.preload",
    "Profiler": "workflows.profile",
    "Report": "workflows.report.publish",
    "report": "workflows.report.publish",
    "Run": "workflows.run",
    "open_run": "workflows.run",
    "TransData": "workflows.transdata",
    "transdata": "workflows.transdata",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
