"""The result of a comparison. The summary's fields are the JSON keys of docs/compare.md."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tensortap.pipeline.analysis.verdict.records import Failure, OutputVerdict
from tensortap.pipeline.store.strict_json import to_json
from tensortap.workflows.compare.limits import Limits
from tensortap.workflows.compare.matching import Pair
from tensortap.workflows.compare.measuring import Measurement
from tensortap.workflows.compare.verdict import Verdict
from tensortap.workflows.formats.side import Entry, Side


@dataclass(frozen=True, slots=True)
class ComparedTensor:
    name: str
    other: str
    ok: bool
    layer: str | None
    op: str | None
    matched_by: str
    basis: str
    layout: str | None
    snr_db: float
    cosine: float | None
    max_abs_error: float | None
    mean: float | None
    std: float | None
    other_mean: float | None
    other_std: float | None


@dataclass(frozen=True, slots=True)
class AddedError:
    """`added_db` is the SNR that this tensor would have with only the noise that its layer adds."""

    name: str
    layer: str | None
    op: str | None
    snr_db: float
    added_db: float


@dataclass(frozen=True, slots=True)
class ComparisonSummary:
    """`unmatched` and `skipped` have the names in the "reference" and in the "other"."""

    verdict: str
    first_divergence: str | None
    passing: Sequence[str]
    precision: str
    min_snr_db: float
    sample: int | None
    tensors: Sequence[ComparedTensor]
    unmatched: dict[str, list[str]]
    skipped: dict[str, list[str]]
    outputs: Sequence[OutputVerdict]
    samples: int | None = None
    degraded_samples: int | None = None
    worst_sample: str | None = None
    failed: Sequence[Failure] = ()
    ranking: Sequence[AddedError] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True, slots=True, repr=False)
class Comparison:
    """The result of `compare`."""

    _summary: ComparisonSummary
    _sides: tuple[Side, Side]
    _verdict: Verdict
    _limits: Limits

    @property
    def verdict(self) -> str:
        """Either "match" or "diverged"."""
        return self._summary.verdict

    @property
    def first_divergence(self) -> str | None:
        """The reference's name for the tensor where the lasting divergence begins."""
        return self._summary.first_divergence

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap compare --json` prints."""
        return to_json(self._summary)

    def __repr__(self) -> str:
        place = f" at {self.first_divergence!r}" if self._verdict.first else ""
        return f"<Comparison of {len(self._summary.tensors)} tensors: {self.verdict}{place}>"


def summarise(
    sides: Sequence[Side],
    pairs: Sequence[Pair],
    verdict: Verdict,
    limits: Limits,
    sample: int | None,
    outputs: Sequence[OutputVerdict],
) -> ComparisonSummary:
    paired, measured = entries_of(pairs), entries_of(found.pair for found in verdict.measurements)
    unmatched, skipped = {}, {}
    for key, side in zip(("reference", "other"), sides, strict=True):
        left = [entry for entry in side.entries if entry not in measured]
        unmatched[key] = [e.name for e in left if not (e.unused or e in paired)]
        skipped[key] = [e.name for e in left if e.unused or e in paired]
    return ComparisonSummary(
        verdict="diverged" if verdict.first else "match",
        first_divergence=verdict.first.pair.reference.name if verdict.first else None,
        passing=[found.pair.reference.name for found in verdict.passing],
        precision=limits.precision,
        min_snr_db=limits.min_snr_db,
        sample=sample,
        tensors=list(map(_tensor, verdict.measurements)),
        unmatched=unmatched,
        skipped=skipped,
        outputs=outputs,
    )


def entries_of(pairs: Iterable[Pair]) -> set[Entry]:
    return {entry for pair in pairs for entry in (pair.reference, pair.other)}


def _tensor(found: Measurement) -> ComparedTensor:
    ours, theirs, matched_by = found.pair
    first, second = found.statistics or ((None, None), (None, None))
    names = ours.name, theirs.name, found.ok, ours.layer or theirs.layer, theirs.op or ours.op
    errors = found.snr_db, found.cosine, found.max_abs_error
    return ComparedTensor(*names, matched_by, found.basis, found.layout, *errors, *first, *second)
