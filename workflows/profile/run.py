"""The result of a profile, fresh or opened from its store."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensortap.ops.tensors import Array, Shape
from tensortap.pipeline.analysis.profile.summary import Row, Summary
from tensortap.pipeline.errors import UserError, did_you_mean, listing
from tensortap.pipeline.store.atomic import replacing
from tensortap.pipeline.store.locations import located
from tensortap.pipeline.store.reader import opened_array, read_summary, refusing_damage
from tensortap.pipeline.store.strict_json import from_json, to_json
from tensortap.workflows.options.paths import check_new_file
from tensortap.workflows.profile.notebook import notebook_html


class Run:
    """One profile. Get one from `Profiler.run` or `open_run`."""

    def __init__(
        self,
        summary: Summary,
        store: str | None,
        outputs: Mapping[str, Array] | None = None,
        arrays: Mapping[str, Any] | None = None,
    ) -> None:
        """`arrays` has the keys that a stored summary adds for a dump: `run` and `lods`."""
        arrays = arrays or {}
        self._token = arrays.get("run")
        self._summary = summary
        self._store = store
        self._outputs = dict(outputs or {})
        self._lods = {
            name: (str(entry["path"]), tuple(entry["shape"]))
            for name, entry in dict(arrays.get("lods", {})).items()
        }

    @property
    def store(self) -> str | None:
        """Where the run is stored, if it is."""
        return self._store

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap profile --json` prints."""
        return to_json(self._summary)

    def tensor(self, name: str) -> Array:
        """A dumped tensor by its name or alias, or its offsets as `NAME@lod0`.

        A fresh run also has the model's outputs.
        """
        if self._store is not None and name in self._lods:
            return self._read(*self._lods[name])
        row = None if name in self._outputs else self._row(name)
        if row is None or row.name in self._outputs:
            return self._outputs[name if row is None else row.name]
        if row.unused:
            raise UserError(f"{row.name!r} is unused: inference never writes it.")
        if self._store is None or row.path is None:
            raise UserError(f"{row.name!r} was not dumped. Profile again with --dump.")
        return self._read(row.path, row.shape)

    def _read(self, path: str, shape: Shape) -> Array:
        with opened_array(str(self._store), path, shape, self._token) as array:
            return array.whole()

    def _row(self, name: str) -> Row:
        rows = {row.alias: row for row in self._summary.tensors if row.alias}
        rows |= {row.name: row for row in self._summary.tensors}
        tensor, marked, level = name.rpartition("@lod")
        if name not in rows and marked and tensor in rows:
            raise UserError(
                f"The run has no offsets {name!r}: {tensor!r} has no LoD level {level}, "
                "or was not dumped, or is named here by its alias."
            )
        written = [row.name for row in self._summary.tensors if row.layer == name]
        if name not in rows and written:
            raise UserError(
                f"{name!r} is a layer. Name a tensor that it writes: {listing(written)}."
            )
        if name not in rows:
            raise UserError(f"The run has no tensor {name!r}.{did_you_mean(name, rows)}")
        return rows[name]

    def _repr_html_(self) -> str:
        return notebook_html(self._summary)

    def __repr__(self) -> str:
        summary = self._summary
        return f"<Run of {summary.model} in {summary.precision}: {len(summary.tensors)} tensors>"


def open_run(store: str | os.PathLike[str]) -> Run:
    """Open a complete run that was stored with `-o` or `output=`."""
    location = located(store)
    with refusing_damage(location):
        summary = read_summary(location)
        return Run(from_json(Summary, summary), location, arrays=summary)


def save_tensor(run: Run, name: str, path: Path, overwrite: bool) -> None:
    if path.suffix.lower() != ".npy":
        raise UserError(f"--save writes NumPy's format, so {path} must end in .npy.")
    check_new_file(path, overwrite)
    values = run.tensor(name)
    with replacing(path) as draft, draft.open("wb") as file:
        # Not `np.save`, whose error on a full disk gives no cause.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(values))
        file.write(values.ravel("A").data)
