"""Lowers a plan into one Dask graph: a task for each stage and block, then the reduction."""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from dask.task_spec import Task, TaskRef
from dask.typing import Key

from tensortap.pipeline.homes import Home
from tensortap.pipeline.interpreter import Findings, Outcome, R, Tap, run_program
from tensortap.pipeline.pieces import Piece
from tensortap.pipeline.plan import Plan
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.program import Program
from tensortap.pipeline.sources import Source

_MERGED_AT_ONCE = 64
_LONGEST_LABEL = 32


@dataclass(frozen=True, slots=True)
class TaskGroup:
    """Tasks that share annotations.

    With `spread`, they are blocks that belong on different workers. `quick` ones take microseconds.
    """

    name: str
    tasks: dict[Key, Task]
    priority: int = 1  # every task but a stage's lets memory go, so it comes first
    annotations: dict[str, Any] = field(default_factory=dict)
    spread: bool = False
    quick: bool = False


@dataclass(frozen=True, slots=True)
class TaskGraph:
    """`results` are the merged findings, then each output's pieces. `held` must outlive the run."""

    groups: list[TaskGroup]
    results: list[Key]
    held: list[Key]

    @property
    def size(self) -> int:
        return sum(len(group.tasks) for group in self.groups)


def lower(
    plan: Plan,
    sources: Mapping[str, Source | TaskRef],
    precisions: Sequence[Precision],
    taps: Mapping[str, Tap[R]],
    outputs: Sequence[str],
) -> TaskGraph:
    """`sources` has the weights and the inputs; `outputs` are tensors that stages export."""
    lowering = _Lowering(plan, sources, tuple(precisions), taps)
    for number in range(len(plan.stages)):
        lowering.add_stage(number)
    results = [lowering.add_reduction(), *map(lowering.add_output, outputs)]
    blocks = [key for group in lowering.groups if group.spread for key in group.tasks]
    return TaskGraph(lowering.groups, results, held=[] if plan.reuse else blocks)


class _Lowering(Generic[R]):
    def __init__(
        self,
        plan: Plan,
        sources: Mapping[str, Source | TaskRef],
        precisions: tuple[Precision, ...],
        taps: Mapping[str, Tap[R]],
    ) -> None:
        self.plan, self.sources, self.precisions, self.taps = plan, sources, precisions, taps
        self.token = uuid.uuid4().hex  # Dask would answer a repeated key with the old result
        self.groups: list[TaskGroup] = []
        self.findings: list[Key] = []
        self.holders: dict[str, list[Key]] = {}
        self.last_reader = defaultdict[str, int](lambda: len(plan.stages))
        for number, programs in enumerate(plan.stages):
            self.last_reader |= {name: number for program in programs for name in program.imports}
        every = (program for stage in plan.stages for program in stage)
        self.gathered = {n for p in every for n, numbers in p.imports.items() if len(numbers) > 1}
        self.last_reader |= dict.fromkeys(plan.graph.outputs, len(plan.stages))

    def add_stage(self, number: int) -> None:
        programs, slots = self.plan.stages[number], self.plan.slots
        written = [write.name for _, write in programs[0].writes()]
        annotations = {
            "tensortap_buffers": {name: slots[name].buffer for name in written if name in slots},
            "tensortap_live": {name: slots[name].live for name in written if name in slots},
        }
        taps = {name: self.taps[name] for name in written if name in self.taps}
        homes: dict[str, Home | None] = {name: Home() for name in written if name in self.gathered}
        calls = [self._arguments(program, taps, homes) for program in programs]
        keys = self._add(_label(number, programs[0]), _run_block, calls)
        self.groups[-1] = replace(
            self.groups[-1], priority=-number, annotations=annotations, spread=True, quick=False
        )
        self.findings += self._add(f"tap-{number}", _pick_findings, [(TaskRef(k),) for k in keys])
        # A tensor that outlives its siblings gets tasks of its own, so that they can be released.
        exports = programs[0].exports
        released = min((self.last_reader[name] for name in exports), default=0)
        for index, name in enumerate(exports):
            self.holders[name] = keys
            if self.plan.reuse and self.last_reader[name] > released:
                picks = [(name, TaskRef(key)) for key in keys]
                self.holders[name] = self._add(f"keep-{number}-{index}", _pick_tensor, picks)

    def add_reduction(self) -> Key:
        keys, level = self.findings, 0
        while level == 0 or len(keys) > 1:
            starts = range(0, max(len(keys), 1), _MERGED_AT_ONCE)
            calls = [tuple(map(TaskRef, keys[at : at + _MERGED_AT_ONCE])) for at in starts]
            keys, level = self._add(f"reduce-{level}", _merge, calls), level + 1
        return keys[0]

    def add_output(self, name: str) -> Key:
        call = (name, *map(TaskRef, self.holders[name]))
        return self._add(f"output-{len(self.groups)}", _pick_pieces, [call])[0]

    def _arguments(
        self, program: Program, taps: dict[str, Tap[R]], homes: dict[str, Home | None]
    ) -> tuple[Any, ...]:
        sources = {name: self.sources[name] for name in program.weights + program.inputs}
        sent = [source for source in sources.values() if isinstance(source, TaskRef)]
        carried = {n: None if isinstance(x, TaskRef) else x for n, x in sources.items()}
        holders = (
            TaskRef(self.holders[name][number])
            for name, numbers in program.imports.items()
            for number in numbers
        )
        return (_Block(program, self.precisions, taps, homes, carried), *sent, *holders)

    def _add(
        self, label: str, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]
    ) -> list[Key]:
        name = f"{label}-{self.token}"
        tasks: dict[Key, Task] = {
            (name, k): Task((name, k), function, *call) for k, call in enumerate(calls)
        }
        self.groups.append(TaskGroup(name, tasks, quick=True))
        return list(tasks)


def _label(number: int, program: Program) -> str:
    """The first and the last layer. The dashboard cuts a name at its first hyphen."""
    ends = dict.fromkeys((program.steps[0].layer, program.steps[-1].layer))
    names = (re.sub(r"[^A-Za-z0-9.]+", "_", name).strip("_")[-_LONGEST_LABEL:] for name in ends)
    return f"{number:03d}_{'..'.join(names)}"


@dataclass(frozen=True, slots=True)
class _Block(Generic[R]):
    """One argument that Dask does not look into, as it would into a tuple or a dict."""

    program: Program
    precisions: tuple[Precision, ...]
    taps: dict[str, Tap[R]]
    homes: dict[str, Home | None]
    sources: dict[str, Source | None]


def _run_block(block: _Block[R], *arguments: Any) -> Outcome[R]:
    """The arguments are the sources that the block does not carry, then its imports' holders."""
    program, remaining = block.program, iter(arguments)
    named = {name: source or next(remaining) for name, source in block.sources.items()}
    imports = {
        name: [next(remaining).exports[name] for _ in numbers]
        for name, numbers in program.imports.items()
    }
    return run_program(program, block.precisions, block.taps, named, imports, block.homes)


def _pick_findings(outcome: Outcome[R]) -> Findings[R]:
    return outcome.findings


def _pick_tensor(name: str, outcome: Outcome[R]) -> Outcome[R]:
    return Outcome(Findings(), {name: outcome.exports[name]})


def _pick_pieces(name: str, *holders: Outcome[R]) -> list[Piece]:
    return [holder.exports[name] for holder in holders]


def _merge(*parts: Findings[R]) -> Findings[R]:
    return Findings.merged(parts)
