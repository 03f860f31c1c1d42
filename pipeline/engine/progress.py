"""How far a job has come: what the progress bar and the dashboard show."""

from pathlib import PurePath
from typing import NamedTuple


class Flag(NamedTuple):
    """A tensor that held NaN or infinity, or passed its format's limit, in so many samples."""

    layer: str
    tensor: str
    samples: int


class Progress(NamedTuple):
    """`key` tells jobs of one name apart. `done` includes `failed`; `rate` is samples a second."""

    key: str
    job: str
    done: int
    total: int
    failed: int = 0
    rate: float = 0.0
    flagged: tuple[Flag, ...] = ()

    @property
    def seconds_left(self) -> float | None:
        return (self.total - self.done) / self.rate if self.rate else None


def job_name(model: str, precision: str) -> str:
    return f"{short_name(model)}_{precision}"


def short_name(place: str) -> str:
    """What a model or a dataset adds to the name of a job."""
    return PurePath(place.removeprefix("example:")).stem
