"""Lowers a plan into one Dask graph: a task for each stage and block, then the reduction."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from dask.task_spec import Task, TaskRef
from dask.typing import Key

from tensortap.pipeline.bundles import Bundle, run_bundle
from tensortap.pipeline.findings import Findings, R, Tap
from tensortap.pipeline.homes import Homes
from tensortap.pipeline.interpreter import Outcome, run_program
from tensortap.pipeline.pieces import Piece
from tensortap.pipeline.plan import Plan
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.schedule import BlockTask, StageTasks, schedule
from tensortap.pipeline.sources import Source

_MERGED_AT_ONCE = 64


@dataclass(slots=True)
class TaskGroup:
    """Tasks that share annotations. With `spread`, they belong on different workers."""

    name: str
    tasks: dict[Key, Task]
    priority: float = 1  # most tasks but a stage's let memory go, so they come first
    annotations: dict[str, Any] = field(default_factory=dict)
    spread: bool = False


@dataclass(frozen=True, slots=True)
class TaskGraph:
    """`results` are the findings, merged into one, then each output's pieces.

    `held` must outlive the run.
    """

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
    remote: bool,
) -> TaskGraph:
    """`sources` has the inputs and the large weights; `outputs` are tensors that stages export."""
    stages, gathered = schedule(plan, bundling=remote)
    lowering = _Lowering(sources, tuple(precisions), taps, Homes(gathered), remote)
    for number, stage in enumerate(stages):
        lowering.add_stage(number, stage)
    results = [lowering.add_reduction(), *map(lowering.add_output, outputs)]
    blocks = [key for group in lowering.groups if group.spread for key in group.tasks]
    return TaskGraph(lowering.groups, results, held=[] if plan.reuse else blocks)


class _Lowering(Generic[R]):
    def __init__(
        self,
        sources: Mapping[str, Source | TaskRef],
        precisions: tuple[Precision, ...],
        taps: Mapping[str, Tap[R]],
        homes: Homes,
        remote: bool,
    ) -> None:
        self.remote = remote
        self.sources, self.precisions, self.taps, self.homes = sources, precisions, taps, homes
        self.token = uuid.uuid4().hex  # Dask would answer a repeated key with the old result
        self.groups: list[TaskGroup] = []
        self.findings: list[TaskRef] = []
        self.holders: dict[str, list[TaskRef]] = {}

    def add_stage(self, number: int, stage: StageTasks) -> None:
        taps = {name: self.taps[name] for name in stage.written if name in self.taps}
        blocks = self._add(stage.label, _run_block, [self._call(b, taps) for b in stage.blocks])
        group = self.groups[-1]
        group.priority, group.annotations, group.spread = -number, stage.annotations, True
        # On a cluster, each block's findings are picked where it lies.
        together = [[block] for block in blocks] if self.remote else [blocks]
        self.findings += self._add(f"tap-{number}", _pick_findings, together)
        self.groups[-1].priority = 1 if self.remote else -number - 1.5  # in the next stage's wait
        for index, name in enumerate(stage.exports):
            self.holders[name] = blocks
            if name in stage.kept:
                picks = [(name, block) for block in blocks]
                self.holders[name] = self._add(f"keep-{number}-{index}", _pick_tensor, picks)

    def add_reduction(self) -> Key:
        parts, level = self.findings, 0
        while level == 0 or len(parts) > 1:
            starts = range(0, max(len(parts), 1), _MERGED_AT_ONCE)
            calls = [parts[at : at + _MERGED_AT_ONCE] for at in starts]
            parts, level = self._add(f"reduce-{level}", _merge, calls), level + 1
        return parts[0].key

    def add_output(self, name: str) -> Key:
        call = (name, *self.holders[name])
        return self._add(f"output-{len(self.groups)}", _pick_pieces, [call])[0].key

    def _call(self, task: BlockTask, taps: dict[str, Tap[R]]) -> tuple[Any, ...]:
        carried, sent = dict[str, Source](), dict[str, TaskRef]()
        for name in task.sources:
            source = self.sources[name]
            if isinstance(source, TaskRef):
                sent[name] = source
            else:
                carried[name] = source
        holders = [
            self.holders[n][number] for n, numbers in task.imports.items() for number in numbers
        ]
        block = _Block(task, self.precisions, taps, self.homes, carried, tuple(sent))
        return (block, *sent.values(), *holders)

    def _add(
        self, label: str, function: Callable[..., Any], calls: Sequence[Sequence[Any]]
    ) -> list[TaskRef]:
        name = f"{label}-{self.token}"
        tasks: dict[Key, Task] = {
            (name, k): Task((name, k), function, *call) for k, call in enumerate(calls)
        }
        self.groups.append(TaskGroup(name, tasks))
        return list(map(TaskRef, tasks))


@dataclass(slots=True)
class _Block(Generic[R]):
    """One argument that Dask does not look into, as it would into a tuple or a dict."""

    task: BlockTask
    precisions: tuple[Precision, ...]
    taps: dict[str, Tap[R]]
    homes: Homes
    carried: dict[str, Source]
    sent: tuple[str, ...]


def _run_block(block: _Block[R], *arguments: Any) -> Outcome[R]:
    """The arguments are the sources that were sent beside the graph, then the imports' holders."""
    (program, weights), remaining = block.task.work.value, iter(arguments)
    sources = weights | block.carried | dict(zip(block.sent, remaining, strict=False))
    imports = {
        name: [piece for _ in numbers for piece in next(remaining).exports[name]]
        for name, numbers in block.task.imports.items()
    }
    if isinstance(program, Bundle):
        return run_bundle(program, block.precisions, block.taps, sources, imports)
    return run_program(program, block.precisions, block.taps, sources, imports, block.homes)


def _pick_findings(*outcomes: Outcome[R]) -> list[Findings[R]]:
    return [outcome.findings for outcome in outcomes]


def _pick_tensor(name: str, outcome: Outcome[R]) -> Outcome[R]:
    return Outcome(Findings(), {name: outcome.exports[name]})


def _pick_pieces(name: str, *holders: Outcome[R]) -> list[Piece]:
    return [piece for holder in holders for piece in holder.exports[name]]


def _merge(*parts: list[Findings[R]]) -> list[Findings[R]]:
    return [Findings.merged(findings for part in parts for findings in part)]
