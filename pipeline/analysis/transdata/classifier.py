"""Finds why each conversion of a flow is there.

The vendor publishes the names of its four categories, but no rule for them. Ours follows a tensor
from where it leaves a heavy format to the first steps that compute with it.
"""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from tensortap.pipeline.analysis.transdata.flow import Family, Repacking, Role, Step, role_of
from tensortap.pipeline.targets.ascend.aipp import MAX_CHANNELS

_CUBE_FAMILIES = {Family.CHANNEL_BLOCKS, Family.MATRIX_BLOCKS}
_FARTHEST_HEAVY_READER = 16


class Category(StrEnum):
    UNSUPPORTED = "Ops_Not_Support_Heavy_Format"
    RESHAPE = "Reshape_Ops_Interrupts_Format"
    BETWEEN = "Transform_Between_5HD_And_NZ"
    OTHER = "Other_Transform"


class Reason(StrEnum):
    UNSUPPORTED = "unsupported"
    RESHAPE = "reshape"
    BETWEEN = "between"
    ROUND_TRIP = "round_trip"
    IMAGE = "image"
    WEIGHTS = "weights"
    ENTRY = "entry"
    OUTPUT = "output"
    REORDER = "reorder"

    @property
    def category(self) -> Category:
        return Category.__members__.get(self.name, Category.OTHER)

    @property
    def avoidable(self) -> bool:
        return self not in (Reason.ENTRY, Reason.OUTPUT, Reason.REORDER)


class Verdict(NamedTuple):
    """A conversion that only returns to the heavy format goes when the one it `undoes` does."""

    reason: Reason
    cause: Step | None
    undoes: "Verdict | None" = None


def classify(flow: Sequence[Step]) -> dict[Step, Verdict]:
    """A verdict for each step that repacks."""
    verdicts: dict[Step, Verdict] = {}
    writers: dict[Step, Step] = {}
    exits: dict[Step, Verdict] = {}  # for a step in a plain region, the last way into that region
    for step in flow:
        way_in = exits.pop(step, None)
        if step.repacking:
            if step not in verdicts:
                verdicts |= _judge(step, step.repacking, way_in, writers)
            if step.repacking.enters is not Family.PLAIN:
                way_in = None
            elif step.repacking.leaves is not Family.PLAIN:
                way_in = verdicts[step]
        for reader in step.readers:
            if reader.repacking or reader.passes_values_on:
                writers.setdefault(reader, step)
            if way_in:
                exits[reader] = way_in
    return verdicts


def _judge(
    step: Step, repacking: Repacking, way_in: Verdict | None, writers: dict[Step, Step]
) -> dict[Step, Verdict]:
    families = {repacking.leaves, repacking.enters}
    if Family.FILTERS in families:
        owner = _heavy_reader(step) if repacking.leaves is Family.PLAIN else writers.get(step)
        return {step: Verdict(Reason.WEIGHTS, owner)}
    if families == _CUBE_FAMILIES:
        return {step: Verdict(Reason.BETWEEN, _heavy_reader(step))}
    if Family.PLAIN not in families or len(families) == 1:
        return {step: Verdict(Reason.REORDER, next(iter(step.readers), None))}
    if repacking.enters is Family.PLAIN:
        return _judge_exit(step, repacking, writers.get(step))
    image = _is_image(repacking) and _comes_from_outside(step, writers)
    return {step: Verdict(Reason.IMAGE if image else Reason.ENTRY, _heavy_reader(step), way_in)}


def _judge_exit(step: Step, repacking: Repacking, writer: Step | None) -> dict[Step, Verdict]:
    ends = list(_ends(step))
    crossings = [
        end
        for end, _ in ends
        if end and end.repacking and {repacking.leaves, end.repacking.enters} == _CUBE_FAMILIES
    ]
    if crossings:
        entries = {entry: Verdict(Reason.BETWEEN, _heavy_reader(entry)) for entry in crossings}
        return {step: entries[crossings[0]], **entries}
    view = next((view for _, view in ends if view), None)
    users = [end for end, _ in ends if end]
    # The model's output needs it, whatever else reads it.
    if len(users) < len(ends) or _only_reaches_outputs(users):
        return {step: Verdict(Reason.OUTPUT, view or writer)}
    if view:
        return {step: Verdict(Reason.RESHAPE, view)}
    if computing := next((user for user in users if not user.repacking), None):
        return {step: Verdict(Reason.UNSUPPORTED, computing)}
    return {step: Verdict(Reason.ROUND_TRIP, _heavy_reader(users[0]))}


def _ends(start: Step) -> Iterator[tuple[Step | None, Step | None]]:
    """Where the values get to through views and copies, and the first view on the way there.

    An end is a step that computes or repacks, or None where they leave the model.
    """
    pending: list[tuple[Step, Step | None]] = [(start, None)]
    seen = {start}
    for step, view in pending:
        if step.is_output or not step.readers:
            yield None, view
        for reader in step.readers:
            if not reader.passes_values_on:
                yield reader, view
            elif reader not in seen:
                seen.add(reader)
                is_view = role_of(reader.op) is Role.VIEW
                pending.append((reader, view or (reader if is_view else None)))


def _only_reaches_outputs(steps: Sequence[Step]) -> bool:
    """Through pointwise steps and views, after which it would have to be converted all the same."""
    reached, seen = list(steps), set(steps)
    for step in reached:
        if not (step.passes_values_on or role_of(step.op) is Role.POINTWISE):
            return False
        reached += [reader for reader in step.readers if reader not in seen]
        seen.update(step.readers)
    return True


def _heavy_reader(entry: Step) -> Step | None:
    """The step that wants the format, which on Ascend spreads back over the steps before it."""
    if entry.repacking and entry.repacking.enters in _CUBE_FAMILIES:
        reached = entry.readers[:_FARTHEST_HEAVY_READER]
        for step in reached:
            if role_of(step.op) is Role.HEAVY:
                return step
            if not step.repacking:
                reached += step.readers[: _FARTHEST_HEAVY_READER - len(reached)]
    return next(iter(entry.readers), None)


def _is_image(entry: Repacking) -> bool:
    shape = entry.shape or ()
    channels = shape[3 if entry.input_format == "NHWC" else 1] if len(shape) == 4 else 0
    return entry.enters is Family.CHANNEL_BLOCKS and 0 < channels <= MAX_CHANNELS


def _comes_from_outside(step: Step, writers: dict[Step, Step]) -> bool:
    while step in writers:
        step = writers[step]
        if not step.passes_values_on:
            return False
    return True
