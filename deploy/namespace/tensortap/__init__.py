"""Per-layer precision profiles of neural networks, without the device.

The names in `__all__` are the public interface. Everything in the subpackages is internal.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensortap.pipeline.analysis.verdict.metrics import register_metric
    from tensortap.pipeline.dispatch.plugins import register_op
    from tensortap.pipeline.errors import RunFailed, UserError
    from tensortap.workflows.apply.command import Applied, apply
    from tensortap.workflows.batch.command import batch
    from tensortap.workflows.batch.result import Batch, open_batch
    from tensortap.workflows.compare.command import compare
    from tensortap.workflows.compare.conversions import TransDataComparison
    from tensortap.workflows.compare.result import Comparison
    from tensortap.workflows.diagnose.command import diagnose
    from tensortap.workflows.diagnose.result import Diagnosis
    from tensortap.workflows.operators import OperatorList, list_ops
    from tensortap.workflows.output.html.publish import Report, report
    from tensortap.workflows.preload import Preloaded, preload
    from tensortap.workflows.profile.profiler import Profiler
    from tensortap.workflows.profile.run import Run, open_run
    from tensortap.workflows.quantize.command import quantize
    from tensortap.workflows.quantize.result import Quantization
    from tensortap.workflows.transdata.command import TransData, transdata

__all__ = [
    "Applied",
    "Batch",
    "Comparison",
    "Diagnosis",
    "OperatorList",
    "Preloaded",
    "Profiler",
    "Quantization",
    "Report",
    "Run",
    "RunFailed",
    "TransData",
    "TransDataComparison",
    "UserError",
    "apply",
    "batch",
    "compare",
    "diagnose",
    "list_ops",
    "open_batch",
    "open_run",
    "preload",
    "quantize",
    "register_metric",
    "register_op",
    "report",
    "transdata",
]

# Imported on first use: the command line and the workers each need only a part.
_HOMES = {
    "RunFailed": "pipeline.errors",
    "UserError": "pipeline.errors",
    "register_metric": "pipeline.analysis.verdict.metrics",
    "register_op": "pipeline.dispatch.plugins",
    "Applied": "workflows.apply.command",
    "apply": "workflows.apply.command",
    "batch": "workflows.batch.command",
    "Batch": "workflows.batch.result",
    "open_batch": "workflows.batch.result",
    "Comparison": "workflows.compare.result",
    "TransDataComparison": "workflows.compare.conversions",
    "compare": "workflows.compare.command",
    "Diagnosis": "workflows.diagnose.result",
    "diagnose": "workflows.diagnose.command",
    "OperatorList": "workflows.operators",
    "list_ops": "workflows.operators",
    "Preloaded": "workflows.preload",
    "preload": "workflows.preload",
    "Profiler": "workflows.profile.profiler",
    "Report": "workflows.output.html.publish",
    "report": "workflows.output.html.publish",
    "Quantization": "workflows.quantize.result",
    "quantize": "workflows.quantize.command",
    "Run": "workflows.profile.run",
    "open_run": "workflows.profile.run",
    "TransData": "workflows.transdata.command",
    "transdata": "workflows.transdata.command",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
