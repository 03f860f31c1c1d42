"""Finds a target by name, among all the modules of this package."""

import functools
import importlib
import pkgutil

from tensortap.pipeline import targets
from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.targets.target import Target


def find_target(name: str) -> Target:
    known = _all_targets()
    if name.lower() not in known:
        raise UserError(f"There is no target {name!r}. Choose from {listing(sorted(known))}.")
    return known[name.lower()]


@functools.cache
def _all_targets() -> dict[str, Target]:
    found = pkgutil.iter_modules(targets.__path__, f"{targets.__name__}.")
    modules = (importlib.import_module(module.name) for module in found)
    return {target.name: target for module in modules for target in getattr(module, "TARGETS", ())}
