"""Checks the entries of a preload file against their operators, and runs them."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tensortap.ops.vision.operators import VISION_OPS
from tensortap.pipeline.engine.trials import Trial
from tensortap.pipeline.errors import did_you_mean
from tensortap.pipeline.store.strict_json import to_json
from tensortap.workflows.formats.preload import parse_entry, read_operations

_log = logging.getLogger(__name__)
_WARM_RUNS = 3


class Skipped(NamedTuple):
    op: str
    reason: str


class Timing(NamedTuple):
    trial: Trial
    cold_us: float
    warm_us: float


@dataclass(frozen=True, slots=True)
class Preloaded:
    """What `preload` returns."""

    _timings: list[Timing]
    _skipped: list[Skipped]

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap preload --json` prints."""
        entries = [
            {
                "op": trial.op,
                "inputs": to_json(trial.inputs),
                "outputs": to_json(trial.outputs),
                "cold_us": cold_us,
                "warm_us": warm_us,
            }
            for trial, cold_us, warm_us in self._timings
        ]
        skipped = [entry._asdict() for entry in self._skipped]
        return {"loaded": len(entries), "skipped": skipped, "entries": entries}

    def __repr__(self) -> str:
        return f"<Preloaded: {len(self._timings)} loaded, {len(self._skipped)} skipped>"


def preload(file: str | os.PathLike[str]) -> Preloaded:
    """Check each entry of a preload file, and time it in this process: cold, then warm."""
    trials, skipped = _read_trials(Path(file))
    return Preloaded([_timed(trial) for trial in trials], skipped)


def trials_to_warm(file: str | None) -> list[Trial]:
    """What every process of a job runs once, before its first task."""
    if file is None:
        return []
    trials, skipped = _read_trials(Path(file))
    for op, reason in skipped:
        _log.warning(f"{op} in {file} is skipped. {reason}")
    _log.info(f"Entries preloaded from {file}: {len(trials)}.")
    return trials


def _read_trials(path: Path) -> tuple[list[Trial], list[Skipped]]:
    trials, skipped = [], []
    for op, entries in read_operations(path).items():
        if op not in VISION_OPS:
            reason = f"tensortap has no such operator.{did_you_mean(op, VISION_OPS)}"
            skipped.append(Skipped(op, reason))
            continue
        for number, entry in enumerate(entries, 1):
            try:
                trials.append(parse_entry(op, entry))
            except ValueError as error:
                stop = "" if str(error).endswith((".", "?")) else "."
                skipped.append(Skipped(op, f"Entry {number}: {error}{stop}"))
    return trials, skipped


def _timed(trial: Trial) -> Timing:
    cold, *warm = (trial.run() * 1e6 for _ in range(1 + _WARM_RUNS))
    return Timing(trial, cold, min(warm))
