"""Compares the layout conversions of two device profiles, or of two stored TransData summaries."""

from pathlib import Path
from typing import Any

from tensortap.pipeline.analysis.transdata.changes import ConversionChanges
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.store.locations import is_url, located
from tensortap.pipeline.store.reader import FORMAT_VERSION, is_store, read_kind
from tensortap.pipeline.store.strict_json import to_json
from tensortap.workflows.formats.msprof.folder import find_exports
from tensortap.workflows.transdata.command import transdata


class TransDataComparison:
    """Which conversions went, and what that saved. Get one from `compare`."""

    def __init__(self, changes: ConversionChanges) -> None:
        self._changes = changes

    @property
    def verdict(self) -> str:
        """`fewer`, `same` or `more`: the second side's number of conversions."""
        before, after = self._changes.count_before, self._changes.count_after
        return "same" if after == before else "fewer" if after < before else "more"

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap compare --json` prints."""
        return {"format_version": FORMAT_VERSION, "verdict": self.verdict, **to_json(self._changes)}

    def __repr__(self) -> str:
        changes = self._changes
        return f"<TransDataComparison: {changes.count_before} conversions to {changes.count_after}>"


def holds_conversions(place: str) -> bool:
    """Whether it is an export of msprof, or a store that `transdata -o` made."""
    path = Path(place).expanduser()
    if is_url(place) or path.is_dir():
        location = located(place)
        return (
            read_kind(location) == "transdata" if is_store(location) else bool(find_exports(path))
        )
    return path.suffix.lower() in (".csv", ".db")


def compare_conversions(reference: str, other: str) -> TransDataComparison:
    before, after = (transdata(place)._summary for place in (reference, other))
    if before.time_source != after.time_source:
        raise UserError(
            f"{reference} has the {before.time_source}'s times, and {other} the "
            f"{after.time_source}'s. Give two of a device, or two of a model."
        )
    return TransDataComparison(ConversionChanges.between(before, after))
