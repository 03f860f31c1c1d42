"""Decides which tensor of one side is which of the other. Position alone never does."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tensortap.workflows.compare.alignment import align
from tensortap.workflows.compare.layouts import layouts_of
from tensortap.workflows.compare.op_families import CONVERSION, family
from tensortap.workflows.formats.side import Entry, Side

_Key = Callable[[Entry], str | None]

# A conversion is named after its tensor, with a part for each step: `y/target_trans/layout_trans`.
_MAX_STEPS = 3
_DEQUANTIZED = "_DequantizeLinear_Output"  # as ONNX Runtime names it, which a dump still shows
# The share of a device's names that must fit in size before any of them is believed.
_BELIEVED = 0.9


class Pair(NamedTuple):
    reference: Entry
    other: Entry
    by: str


def match(reference: Side, other: Side, near: float) -> list[Pair]:
    """In the order of execution, as far as a side knows it. Statistics within `near` agree."""
    if reference.lone and other.lone:
        return [Pair(reference.entries[0], other.entries[0], "name")]
    found: dict[int, int] = {}
    ways: dict[int, str] = {}
    dequantized = _dequantized(reference, other) or {
        b: a for a, b in _dequantized(other, reference).items()
    }
    for way, pairs in [("dequantized", dequantized), *_by_labels(reference, other)]:
        taken = set(found.values())
        for row, partner in pairs.items():
            if row not in found and partner not in taken:
                found[row], ways[row] = partner, way
    if not dequantized and all(
        side.ordered and (side.has_ops or side.device) for side in (reference, other)
    ):
        found = align(reference, other, found, near)
    rows = [*found.items(), *_conversions(reference, other, found)]
    rows += [pair[::-1] for pair in _conversions(other, reference, {b: a for a, b in rows})]
    by_other = other.ordered and not (reference.ordered and reference.has_ops >= other.has_ops)
    rows.sort(key=lambda pair: pair[::-1] if by_other else pair)
    return [
        Pair(reference.entries[row], other.entries[partner], ways.get(row, "sequence"))
        for row, partner in rows
    ]


def _dequantized(plain: Side, quantized: Side) -> dict[int, int]:
    """A Q/DQ pair may stand in for an activation, whose name the layer before it then takes.

    So it is the pair's result that is like the float tensor, and not the tensor of that name.
    """
    rows = {entry.own_name: at for at, entry in enumerate(plain.entries) if entry.own_name}
    if any(entry.dequantizes or entry.name.endswith(_DEQUANTIZED) for entry in plain.entries):
        return {}
    pairs: dict[int, int] = {}
    for at, entry in enumerate(quantized.entries):
        source = entry.dequantizes or entry.name.removesuffix(_DEQUANTIZED)
        if source != entry.name and (name := entry.name if entry.name in rows else source) in rows:
            pairs.setdefault(rows[name], at)
    return pairs


def _by_labels(reference: Side, other: Side) -> list[tuple[str, dict[int, int]]]:
    """The pairs that each kind of label gives, the kind that gives most first."""
    sides = (reference, other)
    by_name = [_join(*sides, lambda entry: entry.own_name)]
    if not (reference.device and other.device):
        by_name.append(_join(*sides, lambda entry: entry.name))
    found = [("name", _believed(*sides, pairs)) for pairs in by_name]
    aliases = _join(*sides, lambda entry: entry.alias or entry.name)
    if not (reference.has_ops and other.has_ops):
        # A dump may be named after aliases, but a tensor's alias changes with the memory plan.
        found.append(("alias", _believed(*sides, aliases, always=True)))
    elif _same_plan(*sides, aliases):
        found.append(("alias", aliases))
    return sorted(found, key=lambda way: -len(way[1]))


def _join(reference: Side, other: Side, key: _Key) -> dict[int, int]:
    """Equal labels, and then those that are equal as file names. A repeated label pairs nothing."""
    pairs: dict[int, int] = {}
    for spell in (str, _as_file_name):
        ours = _index(reference, key, spell, set(pairs))
        theirs = _index(other, key, spell, set(pairs.values()))
        pairs |= {row: theirs[label] for label, row in ours.items() if label in theirs}
    return pairs


def _index(side: Side, key: _Key, spell: Callable[[str], str], taken: set[int]) -> dict[str, int]:
    labels = {at: key(entry) for at, entry in enumerate(side.entries) if at not in taken}
    spelled = {at: spell(label) for at, label in labels.items() if label}
    uses = Counter(spelled.values())
    return {label: at for at, label in spelled.items() if uses[label] == 1}


def _as_file_name(name: str) -> str:
    return re.sub(r"[\W_]", "_", name).strip("_")


def _believed(
    reference: Side, other: Side, pairs: dict[int, int], always: bool = False
) -> dict[int, int]:
    """A device's label may be another tensor's name. Then the sizes of many pairs will differ."""
    if not (always or reference.device or other.device):
        return pairs
    fitting = sum(_fits(reference.entries[a], other.entries[b]) for a, b in pairs.items())
    return pairs if fitting >= _BELIEVED * len(pairs) else {}


def _fits(ours: Entry, theirs: Entry) -> bool:
    same_size = math.prod(ours.shape) == math.prod(theirs.shape)
    return same_size or bool(layouts_of(theirs, ours.shape) or layouts_of(ours, theirs.shape))


def _same_plan(reference: Side, other: Side, pairs: Mapping[int, int]) -> bool:
    entries = ((reference.entries[a], other.entries[b]) for a, b in pairs.items())
    complete = len(pairs) == len(reference.entries) == len(other.entries)
    return complete and all((a.op, a.shape) == (b.op, b.shape) for a, b in entries)


def _conversions(plain: Side, converting: Side, found: Mapping[int, int]) -> list[tuple[int, int]]:
    """A copy or cast that only one side makes should leave the values of its tensor as they are."""
    rows = {entry.own_name: at for at, entry in enumerate(plain.entries) if entry.own_name}
    taken = set(found.values())
    sources = (
        (_source(entry.own_name, rows), at)
        for at, entry in enumerate(converting.entries)
        if at not in taken and entry.own_name and entry.op and family(entry.op) == CONVERSION
    )
    return [
        (row, at)
        for row, at in sources
        if row is not None and plain.entries[row].shape == converting.entries[at].shape
    ]


def _source(name: str, rows: Mapping[str, int]) -> int | None:
    stems = (name.rsplit("/", steps)[0] for steps in range(1, _MAX_STEPS + 1))
    return next((rows[stem] for stem in stems if stem in rows), None)
