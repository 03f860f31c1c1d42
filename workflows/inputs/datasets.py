"""Lists a dataset's samples, in an order that is the same on every run."""

import glob
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from fsspec.utils import glob_translate

from tensortap.pipeline.errors import UserError, dims, listing
from tensortap.pipeline.ir.fingerprint import fingerprint
from tensortap.pipeline.store.locations import exists, is_file, is_url, located, objects_in
from tensortap.workflows.inputs.preprocessing import IMAGE_SUFFIXES
from tensortap.workflows.inputs.samples import SampleReader

MAX_SAMPLES = 10_000_000
_SUFFIXES = (".npy", ".npz", *IMAGE_SUFFIXES)
_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
_log = logging.getLogger(__name__)


class Sample(NamedTuple):
    """`stamp` changes when the sample does."""

    name: str
    location: str
    stamp: str


@dataclass(frozen=True, slots=True)
class Files:
    """`files` has the name under `root` of each, with its stamp."""

    root: str
    files: list[tuple[str, str]]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> Sample:
        name, stamp = self.files[number]
        return Sample(name, f"{self.root}/{name}", stamp)


@dataclass(frozen=True, slots=True)
class Rows:
    root: str
    count: int
    stamp: str

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int) -> Sample:
        location = f"{self.root}[{number}]"
        return Sample(location.rpartition("/")[2], location, self.stamp)


Dataset = Files | Rows


def open_dataset(typed: str, reader: SampleReader) -> Dataset:
    """A folder with its subfolders, a glob, a file, or a Zarr group or array."""
    location = located(typed)
    dataset: Dataset
    if not exists(location):
        dataset = _files(typed, *_split_glob(typed))
    elif is_file(location):
        root, _, name = location.rpartition("/")
        dataset = _files(typed, root, glob.escape(name))
    elif any(exists(f"{location}/{mark}") for mark in _ZARR_MARKS):
        dataset = _rows(location, reader)
    else:
        dataset = _files(typed, location, "**")
    if not 0 < len(dataset) <= MAX_SAMPLES:
        raise UserError(
            f"The dataset {typed} has {len(dataset):,} samples; a batch takes 1 to "
            f"{MAX_SAMPLES:,}. Samples are .npz, .npy or image files, or a Zarr group's rows."
        )
    return dataset


def _split_glob(typed: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the pattern under it."""
    forward = typed if is_url(typed) else PurePath(typed).as_posix()
    match = re.fullmatch(r"((?:[^*?\[]*/)?)([^/]*[*?\[].*)", forward, re.DOTALL)
    if match is None:
        raise UserError(f"The dataset {typed} does not exist.")
    return located(match[1]), match[2]


def _files(typed: str, root: str, pattern: str) -> Files:
    found = sorted(_listed(root, pattern))
    files = [(name, stamp) for name, stamp in found if name.lower().endswith(_SUFFIXES)]
    if others := [name for name, _ in found if not name.lower().endswith(_SUFFIXES)]:
        _log.info(f"In {typed}, these are no samples and are left out: {listing(others)}.")
    return Files(root, files)


def _rows(root: str, reader: SampleReader) -> Rows:
    shapes = {name: array.shape for name, array in reader.zarr_arrays(root).items()}
    lengths = {shape[:1] for shape in shapes.values()}
    if len(lengths) != 1 or () in lengths:
        held = ", ".join(f"{name!r} {dims(shape)}" for name, shape in shapes.items())
        raise UserError(f"The arrays of {root} do not share a leading sample axis: {held}.")
    count = min(lengths.pop()[0], 1 << 62)  # a length must fit a machine word
    return Rows(root, count, fingerprint(sorted(_listed(root, "**"))))


def _listed(root: str, pattern: str) -> Iterator[tuple[str, str]]:
    """Each file's name and stamp. Hidden ones, such as those that macOS adds, are left out."""
    if is_url(root):
        wanted = re.compile(glob_translate(pattern))
        for name, entry in objects_in(root, "" if re.search(r"/|\*\*", pattern) else "/").items():
            if wanted.match(name) and "/." not in f"/{name}" and not name.endswith("/"):
                yield name, f"{entry['Size']} {entry.get('ETag')}"
        return
    # Path.glob would not follow linked folders.
    for found in glob.iglob(pattern, root_dir=f"{root}/", recursive=True):  # noqa: PTH207
        path, name = Path(f"{root}/{found}"), PurePath(found).as_posix()
        if not path.exists():  # a broken link, to be recorded as a bad sample
            yield name, ""
        elif path.is_file():
            status = path.stat()
            yield name, f"{status.st_size} {status.st_mtime_ns} {os.access(path, os.R_OK)}"
