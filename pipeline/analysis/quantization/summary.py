from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class StepResult:
    name: str
    kept: bool
    snr_db: float
