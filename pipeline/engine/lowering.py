"""Lowers a plan into one Dask graph: a task for each stage and block, then the reduction.

Each block's task also depends on its like in the stage before. That holds the stages to the order
of the memory plan, which Dask's threads would not take from priorities. It also takes over that
task's records, so that they keep no block alive and cost no task of their own.
"""

import re
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from dask.task_spec import Task, TaskRef
from dask.typing import Key

from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.planner.program import Programs, last_readers
from tensortap.pipeline.runtime.block_values import BlockValues
from tensortap.pipeline.runtime.interpreter import RunArguments, Tensors, run_program
from tensortap.pipeline.runtime.records import R, Records

BUFFERS, LIFETIMES = "tensortap_buffers", "tensortap_live"
_STAGES_CARRIED = 8  # then the records are set aside, since they travel with their block
_MAX_DIRECT_READS = 8  # more blocks reach their readers through one task, not each through all
_MAX_LABEL = 32


class Shared:
    """An argument of many tasks. Dask does not look into it, and a worker gets it once."""

    def __init__(self, value: Any) -> None:
        self.value = value


@dataclass(slots=True)
class TaskGroup:
    """Tasks that share annotations. With `spread`, they belong on different workers."""

    name: str
    tasks: dict[Key, Task]
    annotations: dict[str, Any] = field(default_factory=dict)
    spread: bool = False


@dataclass(slots=True)
class TaskGraph:
    """The values of `results` are fetched, and those of `held` must outlive the run."""

    groups: list[TaskGroup] = field(default_factory=list)
    results: list[Key] = field(default_factory=list)
    held: list[Key] = field(default_factory=list)
    # Dask would answer a repeated key with the old result.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def add(
        self, label: str, function: Callable[..., Any], calls: Iterable[Sequence[Any]]
    ) -> list[TaskRef]:
        name = f"{label}-{self.token}"
        tasks: dict[Key, Task] = {
            (name, k): Task((name, k), function, *call) for k, call in enumerate(calls)
        }
        self.groups.append(TaskGroup(name, tasks))
        return list(map(TaskRef, tasks))

    @property
    def tasks(self) -> dict[Key, Task]:
        return {key: task for group in self.groups for key, task in group.tasks.items()}


@dataclass(slots=True)
class _Result(Generic[R]):
    """Of any task. Each of its `records` has the numbers of its stage and its block."""

    records: list[tuple[int, int, Records[R]]]
    tensors: Tensors

    def __sizeof__(self) -> int:
        """By this a cluster places its tasks, and spills."""
        return sum(x.nbytes for held in self.tensors.values() for b in held for x in b.values)


def lower(plan: Plan, shared_plan: Shared | TaskRef, arguments: Shared | TaskRef) -> TaskGraph:
    """The graph's one result is the merged records, with the model's outputs that stages write."""
    lowering = _Lowering(plan, (shared_plan, arguments))
    for number, stage in enumerate(plan.stages):
        lowering.add_stage(number, stage)
    return lowering.finish()


class _Lowering:
    def __init__(self, plan: Plan, shared: tuple[Shared | TaskRef, ...]) -> None:
        self.plan, self.shared, self.graph = plan, shared, TaskGraph()
        self.last_reader = last_readers(plan.stages, plan.graph.outputs)
        self.holders: dict[str, list[TaskRef]] = {}
        self.joins: dict[tuple[str, range], list[TaskRef]] = {}
        self.previous: list[list[TaskRef]] = []  # for each block: its task, and any that follow it
        self.set_aside: list[TaskRef] = []

    def add_stage(self, number: int, stage: Programs) -> None:
        calls = [self._call(number, block) for block in range(len(stage))]
        blocks = self.graph.add(_label(number, stage), _run_block, calls)
        group, slots = self.graph.groups[-1], self.plan.slots
        rows = [write.name for write in stage[0].writes() if write.name in slots]
        group.spread, group.annotations = True, {"priority": -number}
        group.annotations[BUFFERS] = {name: slots[name].buffer for name in rows}
        group.annotations[LIFETIMES] = {name: slots[name].live for name in rows}
        self.holders |= dict.fromkeys(stage[0].exports, blocks)
        following = [blocks]
        if self.plan.reuse:
            following += self._add_keeps(number, stage[0].exports)
        else:
            self.graph.held += group.tasks
        if not _carries(number + 1) or number + 1 == len(self.plan.stages):
            following.append(self.graph.add(f"tap-{number}", _pick_records, zip(blocks)))
            self.set_aside += following[-1]
        self.previous = [list(tasks) for tasks in zip(*following, strict=True)]

    def finish(self) -> TaskGraph:
        outputs = [name for name in dict.fromkeys(self.plan.graph.outputs) if name in self.holders]
        picks = ((name, *self.holders[name]) for name in outputs)
        parts = [*self.set_aside, *self.graph.add("output", _pick_tensor, picks)]
        self.graph.results = [task.key for task in self.graph.add("reduce", _reduce, [parts])]
        return self.graph

    def _call(self, number: int, block: int) -> tuple[Any, ...]:
        stage, before = self.plan.stages[number], len(self.previous)
        first, stop = (-(-k * before // len(stage)) for k in (block, block + 1))
        inherited = self.previous[first:stop]
        awaited = inherited or self.previous[block * before // len(stage) :][:1]
        carried = [tasks[0] for tasks in inherited] if _carries(number) else []
        imported = [self._holding(*pair) for pair in stage[block].imports.items()]
        place = Shared((number, block, [len(carried), *map(len, imported)]))
        tasks = (task for part in (carried, *imported, *awaited) for task in part)
        return (*self.shared, place, *tasks)

    def _holding(self, name: str, numbers: range) -> list[TaskRef]:
        holders = self.holders[name][numbers.start : numbers.stop]
        if len(holders) <= _MAX_DIRECT_READS:
            return holders
        if (name, numbers) not in self.joins:
            label = f"join-{len(self.joins)}"
            self.joins[name, numbers] = self.graph.add(label, _pick_tensor, [(name, *holders)])
        return self.joins[name, numbers]

    def _add_keeps(self, number: int, exports: Sequence[str]) -> list[list[TaskRef]]:
        """A tensor that outlives its siblings gets tasks of its own, which lets those go."""
        released = min((self.last_reader[name] for name in exports), default=0)
        keeps: list[list[TaskRef]] = []
        for name in exports:
            if self.last_reader[name] > released:
                picks = [(name, block) for block in self.holders[name]]
                keeps.append(self.graph.add(f"keep-{number}-{len(keeps)}", _pick_tensor, picks))
                self.holders[name] = keeps[-1]
        return keeps


def _carries(stage: int) -> bool:
    return stage % _STAGES_CARRIED > 0


def _label(number: int, stage: Programs) -> str:
    """The first and the last layer. The dashboard cuts a name at its first hyphen."""
    ends = dict.fromkeys(stage[0].steps[at].layer for at in (0, -1))
    names = (re.sub(r"[^A-Za-z0-9.]+", "_", name).strip("_") for name in ends)
    return f"{number:03d}_{'..'.join(name[-_MAX_LABEL:] for name in names)}"


def _run_block(plan: Shared, arguments: Shared, place: Shared, *given: _Result[R]) -> _Result[R]:
    """It is given the tasks whose records it takes over, and then the holders of each import."""
    (number, block, counts), results = place.value, iter(given)
    carried, *holders = ([next(results) for _ in range(count)] for count in counts)
    program = plan.value.stages[number][block]
    imports = {n: _blocks(n, each) for n, each in zip(program.imports, holders, strict=True)}
    run: RunArguments[R] = arguments.value
    records, exports = run_program(program, plan.value.graph.weights, run, imports)
    return _Result([*_pick_records(*carried).records, (number, block, records)], exports)


def _blocks(name: str, holders: Iterable[_Result[R]]) -> Sequence[BlockValues]:
    return [block for holder in holders for block in holder.tensors[name]]


def _pick_tensor(name: str, *holders: _Result[R]) -> _Result[R]:
    return _Result([], {name: _blocks(name, holders)})


def _pick_records(*results: _Result[R]) -> _Result[R]:
    return _Result([entry for result in results for entry in result.records], {})


def _reduce(*parts: _Result[R]) -> tuple[Records[R], Tensors]:
    total: Records[R] = Records()
    for *_, records in sorted(_pick_records(*parts).records, key=lambda entry: entry[:2]):
        total.update(records)
    return total, {name: held for part in parts for name, held in part.tensors.items()}
