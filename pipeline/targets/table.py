"""Finds a target by name, among all the modules of this package."""

import functools
import importlib
import pkgutil
from dataclasses import replace

from tensortap.pipeline import targets
from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.targets.lite.placement import place_as_stored
from tensortap.pipeline.targets.target import HOST, Target


def find_target(name: str) -> Target:
    known = _all_targets()
    if name.lower() not in known:
        raise UserError(f"There is no target {name!r}. Choose from {listing(sorted(known))}.")
    return known[name.lower()]


def target_for(graph: Graph, asked: Target) -> Target:
    """A model that is already optimised runs on its own target, which rewrites nothing."""
    if graph.deployment is None:
        return asked
    own = find_target(graph.deployment.target)
    if asked.name not in (HOST.name, own.name):
        raise UserError(
            f"The model is already optimised for {own.name}, so it cannot run on {asked.name}. "
            "Leave out --target, or give the model that `opt` made it from."
        )
    return replace(own, precision=graph.deployment.precision, rewrites=(), place=place_as_stored)


@functools.cache
def _all_targets() -> dict[str, Target]:
    found = pkgutil.iter_modules(targets.__path__, f"{targets.__name__}.")
    modules = (importlib.import_module(module.name) for module in found)
    return {target.name: target for module in modules for target in getattr(module, "TARGETS", ())}


def with_aipp(target: Target) -> Target:
    if target.place_with_aipp is None:
        raise UserError(f"--aipp is for Ascend, and not for {target.name}. Add --target ascend310.")
    return replace(target, place=target.place_with_aipp)
