"""Reads JOBS.toml: several jobs, with the file's own keys as their defaults."""

import itertools
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tensortap.pipeline.engine.progress import short_name
from tensortap.pipeline.errors import UserError, did_you_mean
from tensortap.pipeline.frontends.load import is_model_address
from tensortap.pipeline.store.locations import is_url
from tensortap.workflows.batch.settings import Settings, anchored

MAX_JOBS = 256
_MAX_FILE_BYTES = 1 << 20
_AXES = ("model", "dataset", "target", "precision")  # a list of these makes a job of each
_KEYS = Settings.options()
# A repeatable flag may be named in the singular, as it is on the command line.
_SPELLINGS = {"jobs": "job"} | {
    option.flags[0][2:]: key for key, option in _KEYS.items() if option.repeatable
}


class JobsFile(NamedTuple):
    output: str
    jobs: dict[str, Settings]


def read_jobs(path: Path) -> JobsFile:
    """Paths in the file are relative to its folder."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise UserError("It is over 1 MiB, which no list of jobs is.")
        return _jobs(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _jobs(document: Mapping[str, Any], path: Path) -> JobsFile:
    defaults = _keys(document)
    output = defaults.pop("output", f"{path.stem}.zarr")
    tables = defaults.pop("job", [{}])
    tables = [tables] if isinstance(tables, dict) else tables
    if not (isinstance(tables, list) and tables and all(isinstance(t, dict) for t in tables)):
        raise UserError("Start each job with a line that says [[job]].")
    if not (isinstance(output, str) and output):
        raise UserError(f"The output {output!r} is not a path or a URL.")
    named: list[tuple[str, Settings]] = []
    for number, table in enumerate(tables, 1):
        try:
            jobs = _expanded(defaults | _keys(table), path.parent)
            named += itertools.islice(jobs, MAX_JOBS + 1)
        except UserError as error:
            raise UserError(f"In job {number}: {error}") from None
        if len(named) > MAX_JOBS:
            raise UserError(f"It has more than {MAX_JOBS} jobs. Split the file.")
    name, uses = Counter(name.lower() for name, _ in named).most_common(1)[0]
    if uses > 1:
        raise UserError(f"{uses} jobs are named {name!r}. Give each a name of its own.")
    return JobsFile(_beside(output, path.parent), dict(named))


def _keys(table: Mapping[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = {}
    for typed, value in table.items():
        key = re.sub("[- ]", "_", typed.strip().lower())
        key = _SPELLINGS.get(key, key)
        if key in plain:
            raise UserError(f"The key {key!r} is given twice.")
        plain[key] = value
    return plain


def _expanded(table: dict[str, Any], folder: Path) -> Iterator[tuple[str, Settings]]:
    name = table.pop("name", None)
    for key in table:
        if key not in _KEYS:
            raise UserError(f"There is no option {key!r}.{did_you_mean(key, _KEYS)}")
    axes = {key: table[key] for key in _AXES if isinstance(table.get(key), list) and table[key]}
    for values in itertools.product(*axes.values()):
        given = table | dict(zip(axes, values, strict=True))
        typed = Settings.of(given)
        settings = replace(
            typed,
            model=_model_beside(typed.model, folder),
            reference=typed.reference and _model_beside(typed.reference, folder),
            dataset=_beside(typed.dataset, folder),
            plugins=tuple(anchored(plugin, folder) for plugin in typed.plugins),
        )
        if name is None:
            keys = [key for key in _AXES if key in axes or (key in given and key != "dataset")]
        else:
            keys = list(axes)
        words = [] if name is None else [str(name)]
        yield _safe("_".join(words + [short_name(getattr(typed, key)) for key in keys])), settings


def _model_beside(model: str, folder: Path) -> str:
    return model if is_model_address(model) else _beside(model, folder)


def _beside(place: str, folder: Path) -> str:
    return place if is_url(place) or place.startswith("~") else str(folder / place)


def _safe(name: str) -> str:
    """A job's name is also that of its folder."""
    return re.sub(r"[^\w.-]+", "_", name)[:60].strip("._") or "job"
