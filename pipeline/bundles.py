"""Brief stages, bundled into one task of a cluster.

There a step from one task to the next takes milliseconds, and blocks cross between processes. A
bundle runs the same programs on the threads of one worker, so it gives the same bits.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tensortap.pipeline.costs import is_brief
from tensortap.pipeline.findings import Findings, R, Tap
from tensortap.pipeline.homes import Homes
from tensortap.pipeline.interpreter import Outcome, run_program
from tensortap.pipeline.pieces import Piece
from tensortap.pipeline.plan import Plan
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.program import Program, Programs, gathered, last_readers
from tensortap.pipeline.sources import Source


@dataclass(frozen=True, slots=True)
class Bundle:
    """To a task, it is like one program. Each stage has the tensors that it is the last to read."""

    stages: tuple[tuple[Programs, tuple[str, ...]], ...]
    gathered: frozenset[str]
    weights: tuple[str, ...]
    inputs: tuple[str, ...]
    imports: dict[str, tuple[int, ...]]
    exports: tuple[str, ...]
    written: tuple[str, ...]
    ends: tuple[str, str]


def bundled(plan: Plan) -> Iterator[Programs | tuple[Bundle]]:
    """With the user's own count of blocks, or with every tensor held, each block stays a task."""
    if plan.parallelism.blocks or not plan.reuse:
        yield from plan.stages
        return
    ops = {node.outputs[0]: node.op for _, node in plan.graph.nodes() if node.outputs}
    last_reader = last_readers(plan.stages, plan.graph.outputs)
    numbered = enumerate(plan.stages)
    for brief, group in itertools.groupby(numbered, lambda pair: is_brief(pair[1], ops)):
        stages = dict(group)
        if brief and len(stages) > 1:
            yield (_bundle(stages, last_reader),)
        else:
            yield from stages.values()


def _bundle(stages: Mapping[int, Programs], last_reader: Mapping[str, int]) -> Bundle:
    programs = [program for stage in stages.values() for program in stage]
    made = dict.fromkeys(name for program in programs for name in program.exports)
    exports = tuple(name for name in made if last_reader[name] not in stages)
    imports, released = defaultdict[str, set[int]](set), defaultdict[int, list[str]](list)
    for name in made:
        released[last_reader[name]].append(name)
    for name, numbers in (pair for program in programs for pair in program.imports.items()):
        if name not in made:
            imports[name].update(numbers)
    return Bundle(
        stages=tuple((stage, tuple(released[number])) for number, stage in stages.items()),
        # An export has no home, which would be sent along with its blocks.
        gathered=gathered(stages.values()).difference(exports),
        weights=tuple({name: None for program in programs for name in program.weights}),
        inputs=tuple({name: None for program in programs for name in program.inputs}),
        imports={name: tuple(sorted(numbers)) for name, numbers in imports.items()},
        exports=exports,
        written=tuple(name for stage in stages.values() for name in stage[0].written),
        ends=(programs[0].ends[0], programs[-1].ends[1]),
    )


def run_bundle(
    bundle: Bundle,
    precisions: Sequence[Precision],
    taps: Mapping[str, Tap[R]],
    sources: Mapping[str, Source],
    imports: Mapping[str, Sequence[Piece]],
) -> Outcome[R]:
    import distributed  # slow to import, but already there on a worker

    threads = distributed.get_worker().state.nthreads
    held, homes, findings = dict(imports), Homes(bundle.gathered), list[Findings[R]]()

    def run(program: Program) -> Outcome[R]:
        given = {name: held[name] for name in program.imports}
        return run_program(program, precisions, taps, sources, given, homes)

    with ThreadPoolExecutor(threads) as pool:
        for stage, released in bundle.stages:
            each = pool.map if min(threads, len(stage)) > 1 else map
            outcomes = list(each(run, stage))
            findings += [outcome.findings for outcome in outcomes]
            for name in stage[0].exports:
                held[name] = [piece for outcome in outcomes for piece in outcome.exports[name]]
            for name in released:
                del held[name]
    return Outcome(Findings.merged(findings), {name: held[name] for name in bundle.exports})
