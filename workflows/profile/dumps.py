"""Decides which tensors are dumped, and where a run is stored."""

import datetime
import fnmatch
import itertools
import os
import re
from collections.abc import Collection
from pathlib import Path

from tensortap.pipeline.errors import UserError, did_you_mean
from tensortap.pipeline.planner.plan import Plan


def dump_asked_by_environment() -> bool:
    """Paddle-Lite reads its variable with `atoi`, so "2" and "1x" are on and "true" is off."""
    lite = re.match(r"\s*\+?0*[1-9]", os.environ.get("PADDLELITE_PRECISION_WRITE_TO_FILE", ""))
    return bool(lite) or os.environ.get("TENSORTAP_DUMP", "").strip() == "1"


def matching_tensors(plan: Plan, patterns: Collection[str]) -> Collection[str]:
    """Each pattern is a glob on names and aliases, or a name itself, brackets and all."""
    if not patterns:
        return ()
    names = {slot.alias: name for name, slot in plan.slots.items() if slot.alias}
    names |= {name: name for name in plan.slots}
    chosen = set[str]()
    for pattern in patterns:
        matches = [n for label, n in names.items() if fnmatch.fnmatchcase(label, pattern)]
        if pattern in names:
            matches = [names[pattern]]
        if not matches:
            raise UserError(
                f"--dump-only {pattern!r} matches no tensor.{did_you_mean(pattern, names)}"
            )
        chosen.update(matches)
    return chosen


def dated_store() -> Path:
    stem = f"tensortap_{datetime.datetime.now():%Y-%m-%d_%H-%M-%S}"
    names = (
        f"{stem}_{number}.zarr" if number > 1 else f"{stem}.zarr" for number in itertools.count(1)
    )
    return next(path for path in map(Path, names) if not path.exists())
