"""Tells what kind of side a path is, and which of its runs is meant."""

import logging
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.load import names_a_model
from tensortap.pipeline.store.locations import is_url
from tensortap.workflows.compare.stored_run import read_store
from tensortap.workflows.formats.lite_dumps import SUMMARY, read_dumps
from tensortap.workflows.formats.lite_log import read_log
from tensortap.workflows.formats.npy import NPY_MAGIC, NPZ_MAGIC, read_npy_files, read_npz
from tensortap.workflows.formats.polygraphy import read_results
from tensortap.workflows.formats.side import Side, files_in

_log = logging.getLogger(__name__)


def read_sides(reference: str, other: str) -> tuple[Side, Side]:
    references, others = read_runs(reference), read_runs(other)
    chosen = _choose(references, others)
    return chosen, _choose(others, [chosen])


def read_runs(place: str) -> list[Side]:
    """Every run at a place, or the one that `PLACE#N` asks for."""
    numbered = re.fullmatch(r"(.+)#([0-9]{1,9})", place)
    if numbered and not Path(place).expanduser().exists():
        runs, number = read_runs(numbered[1]), int(numbered[2])
        if not 1 <= number <= len(runs):
            raise UserError(f"{numbered[1]} has no run {number}. Choose from 1 to {len(runs)}.")
        return [replace(runs[number - 1], label=place)]
    if not is_url(place) and names_a_model(place):
        raise UserError(
            f"{place} is a model, not a run. Give two models, or run this one: "
            "tensortap profile MODEL --dump -o RUN.zarr"
        )
    try:
        runs = [read_store(place)] if is_url(place) else _read_path(Path(place).expanduser())
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}.") from None
    if not any(run.entries for run in runs):
        raise UserError(f"{place} holds no tensors.")
    return [replace(run, label=place) for run in runs]


def _read_path(path: Path) -> list[Side]:
    if path.is_dir():
        return _read_folder(path)
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is a pipe or a device. Save it to a file first.")
    with path.open("rb") as file:
        start = file.read(256)
    if start.startswith(NPY_MAGIC) or path.suffix.lower() == ".npy":
        return [replace(read_npy_files(str(path), [path]), ordered=True, lone=True)]
    if start.startswith(NPZ_MAGIC) or path.suffix.lower() == ".npz":
        return [read_npz(path)]
    if re.match(rb'\W*(\{\s*"|\[\s*\{)', start) or (start and path.suffix.lower() == ".json"):
        return read_results(path)
    return read_log(path)


def _read_folder(folder: Path) -> list[Side]:
    if (folder / "zarr.json").exists():
        return [read_store(str(folder))]
    arrays, texts = files_in(folder, ".npy"), files_in(folder, ".txt")
    if (folder / SUMMARY).is_file() or (texts and not arrays):
        return [read_dumps(folder, texts)]
    if arrays:
        return [read_npy_files(str(folder), arrays)]
    if results := files_in(folder, ".json"):
        return [run for file in results for run in _read_path(file)]
    raise UserError(
        f"{folder} is not a run store, and holds no .npy, .txt or .json dumps. "
        "Give the folder that the files themselves are in."
    )


def _choose(runs: list[Side], others: list[Side]) -> Side:
    """A log may hold several models, so the run with most shapes in common with the other side.

    Among equals, a device's latest table and a dump's first iteration.
    """
    if len(runs) == 1:
        return runs[0]
    wanted = Counter(entry.shape for side in others for entry in side.entries)
    common = [(Counter(entry.shape for entry in run.entries) & wanted).total() for run in runs]
    numbers = range(len(runs))
    at = max(reversed(numbers) if runs[0].device else numbers, key=common.__getitem__)
    label = runs[at].label
    _log.warning(
        f"{label} holds {len(runs)} runs, and only number {at + 1} is compared. "
        f"Give {label}#N for another."
    )
    return runs[at]
