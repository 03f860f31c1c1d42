"""Rewrites a model for fewer conversions, and writes it only if it computes what it did."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tensortap.ops.tensors import Array, TensorType
from tensortap.pipeline.analysis.transdata.choosing import Chooser, Cost, Version
from tensortap.pipeline.analysis.verdict.cases import EXACT
from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.dispatch.binding import bind_graph
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.errors import RunFailed
from tensortap.pipeline.export.writer import write_onnx
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.passes.layout.rewrite import Context, Rewrite
from tensortap.pipeline.planner.shapes import infer_facts
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.pipeline.store.atomic import replacing
from tensortap.pipeline.targets.target import HOST
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.groups import Filling

MIN_AGREEMENT_DB = 80.0
_WHOLE = Parallelism(1, 1)


class Rewritten(NamedTuple):
    before: Version
    after: Version


def rewritten(
    model: Model,
    feeds: Mapping[str, Array],
    numerics: Numerics,
    rewrites: Sequence[Rewrite],
    block: int,
    max_extra_work: float,
    device_us: Mapping[str, float],
) -> Rewritten:
    """Runs nothing, so it also tells a plain summary what `--fix` would remove."""
    types = {name: TensorType.of(value) for name, value in feeds.items()}

    def context(graph: Graph) -> Context:
        bindings, dtypes = bind_graph(graph), {name: x.dtype for name, x in types.items()}
        facts, open_facts = (infer_facts(graph, bindings, inputs) for inputs in (types, dtypes))
        return Context(graph, facts, open_facts, block)

    def cost(graph: Graph) -> Cost:
        return Cost.of(model.with_graph(graph).plan(feeds, _WHOLE, numerics), numerics, block)

    graph = model.as_written().graph
    graph = replace(graph, layers=tuple(replace(x, op=x.nodes[0].op) for x in graph.layers))
    before = Version(graph, cost(graph))
    max_work = before.cost.work * (1 + max_extra_work)
    return Rewritten(before, Chooser(rewrites, context, cost, max_work, device_us).best(before))


def write_checked(
    model: Model,
    graph: Graph,
    path: Path,
    samples: Sequence[Mapping[str, Array]],
    executor: Executor,
) -> float:
    """The worst SNR of the file itself against `model`, in float32."""
    judge, snrs = Judge(min_snr=MIN_AGREEMENT_DB), []
    with replacing(path) as draft:
        write_onnx(graph, Numerics(), draft, model.defaults)
        file = Model(draft, HOST.name).overridden_by(model.defaults)
        file = file.judged_against(model.as_written())
        for feeds in samples:
            case = file.case(
                feeds, Filling(), Parallelism(executor.thread_count()), EXACT, executor
            )
            if not (found := case.judged(judge, EXACT, executor)).ok:
                raise RunFailed(
                    f"The rewritten model agrees with {model.name} to {found.snr_db:.1f} dB, and "
                    f"not to {MIN_AGREEMENT_DB:.0f} dB, so {path} is not written."
                )
            snrs.append(found.snr_db)
    return min(snrs)
