"""The result of `quantize`, fresh or opened from its store."""

from typing import Any

from tensortap.pipeline.analysis.quantization.summary import QuantizationSummary
from tensortap.pipeline.store.reader import read_summary, refusing_damage
from tensortap.pipeline.store.strict_json import from_json, to_json


class Quantization:
    """What `quantize` wrote, and how good it is."""

    def __init__(self, summary: QuantizationSummary) -> None:
        self._summary = summary

    @property
    def verdict(self) -> str:
        """`ok` or `degraded`, for the written file on the samples that were held out."""
        return self._summary.verdict

    @property
    def path(self) -> str:
        return self._summary.path

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap quantize --json` prints."""
        return to_json(self._summary)

    def __repr__(self) -> str:
        return f"<Quantization of {self._summary.model} in {self.path}: {self.verdict}>"


def open_quantization(location: str) -> Quantization:
    with refusing_damage(location):
        return Quantization(from_json(QuantizationSummary, read_summary(location, "quantization")))
