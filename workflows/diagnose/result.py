"""The result of a diagnosis, fresh or opened from its store."""

import copy
from typing import Any


class Diagnosis:
    """What `diagnose` found."""

    def __init__(self, summary: dict[str, Any]) -> None:
        self._summary = summary

    @property
    def verdict(self) -> str:
        """`ok` or `degraded`."""
        return str(self._summary["verdict"])

    @property
    def keep_fp32(self) -> list[str]:
        """The layers that restore the outputs when they are kept in float32."""
        return list(self._summary["keep_fp32"])

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap diagnose --json` prints."""
        return copy.deepcopy(self._summary)

    def __repr__(self) -> str:
        model, precision = self._summary["model"], self._summary["precision"]
        return f"<Diagnosis of {model} in {precision}: {self.verdict}>"
