"""The result of a diagnosis, fresh or opened from its store."""

from typing import Any

from tensortap.pipeline.analysis.diagnosis.summary import DiagnosisSummary
from tensortap.pipeline.store.reader import read_summary, refusing_damage
from tensortap.pipeline.store.strict_json import from_json, to_json


class Diagnosis:
    """What `diagnose` found."""

    def __init__(self, summary: DiagnosisSummary) -> None:
        self._summary = summary

    @property
    def verdict(self) -> str:
        """`ok` or `degraded`."""
        return self._summary.verdict

    @property
    def keep_fp32(self) -> list[str]:
        """The layers that restore the outputs when they are kept in float32."""
        return list(self._summary.keep_fp32)

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap diagnose --json` prints."""
        return to_json(self._summary)

    def __repr__(self) -> str:
        return f"<Diagnosis of {self._summary.model} in {self._summary.precision}: {self.verdict}>"


def open_diagnosis(location: str) -> Diagnosis:
    with refusing_damage(location):
        return Diagnosis(from_json(DiagnosisSummary, read_summary(location, "diagnosis")))
