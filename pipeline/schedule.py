"""What is the same about a plan's tasks in every run: all but inputs, precisions and taps."""

import re
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensortap.pipeline.bundles import Bundle, bundled
from tensortap.pipeline.packed import Packed
from tensortap.pipeline.plan import Plan
from tensortap.pipeline.program import Program, gathered, last_readers
from tensortap.pipeline.sources import Source, is_small

_LONGEST_LABEL = 32


class Work(NamedTuple):
    """`weights` are the small ones."""

    program: Program | Bundle
    weights: dict[str, Source]


class BlockTask(NamedTuple):
    """`sources` are inputs and large weights. `imports` numbers the tasks that hold each tensor."""

    work: Packed[Work]
    sources: tuple[str, ...]
    imports: dict[str, tuple[int, ...]]


class StageTasks(NamedTuple):
    """The exports in `kept` outlive their siblings, and get tasks of their own to let those go."""

    label: str
    annotations: dict[str, Any]
    blocks: tuple[BlockTask, ...]
    written: tuple[str, ...]
    exports: tuple[str, ...]
    kept: frozenset[str]


class Schedule(NamedTuple):
    stages: list[StageTasks]
    gathered: frozenset[str]


_schedules = weakref.WeakKeyDictionary[Plan, dict[bool, Schedule]]()


def schedule(plan: Plan, bundling: bool) -> Schedule:
    made = _schedules.setdefault(plan, {})
    if bundling not in made:
        made[bundling] = _schedule(plan, [*bundled(plan)] if bundling else plan.stages)
    return made[bundling]


def _schedule(plan: Plan, stages: Sequence[Sequence[Program | Bundle]]) -> Schedule:
    last_reader, scheduled = last_readers(stages, plan.graph.outputs), []
    in_one_task = {name for stage in stages if len(stage) == 1 for name in stage[0].exports}
    small = {name: source for name, source in plan.graph.weights.items() if is_small(source)}

    def task(program: Program | Bundle) -> BlockTask:
        return BlockTask(
            Packed(Work(program, {name: small[name] for name in program.weights if name in small})),
            tuple(name for name in program.weights + program.inputs if name not in small),
            {n: (0,) if n in in_one_task else numbers for n, numbers in program.imports.items()},
        )

    for number, stage in enumerate(stages):
        first = stage[0]
        slots = {name: plan.slots[name] for name in first.written if name in plan.slots}
        annotations = {
            "tensortap_buffers": {name: slot.buffer for name, slot in slots.items()},
            "tensortap_live": {name: slot.live for name, slot in slots.items()},
        }
        lasting = {name: last_reader[name] for name in first.exports} if plan.reuse else {}
        released = min(lasting.values(), default=0)
        kept = frozenset(name for name, reader in lasting.items() if reader > released)
        label, blocks = _label(number, first.ends), tuple(map(task, stage))
        scheduled.append(StageTasks(label, annotations, blocks, first.written, first.exports, kept))
    return Schedule(scheduled, gathered(stages))


def _label(number: int, ends: tuple[str, str]) -> str:
    """The first and the last layer. The dashboard cuts a name at its first hyphen."""
    names = (re.sub(r"[^A-Za-z0-9.]+", "_", name).strip("_") for name in dict.fromkeys(ends))
    return f"{number:03d}_{'..'.join(name[-_LONGEST_LABEL:] for name in names)}"
