"""Rewrites a model for fewer conversions, and writes it only if it computes what it did."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tensortap.ops.tensors import Array, TensorType
from tensortap.pipeline.analysis.transdata.choosing import Chooser, Cost
from tensortap.pipeline.analysis.transdata.planned import summarise_plan
from tensortap.pipeline.analysis.transdata.remedies import Remedies
from tensortap.pipeline.analysis.transdata.summary import (
    AppliedRewrite,
    ConversionRow,
    LayoutFix,
)
from tensortap.pipeline.analysis.verdict.cases import EXACT, Case, Reference
from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.dispatch.binding import bind_graph
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.errors import RunFailed, UserError
from tensortap.pipeline.export.writer import write_onnx
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.passes.folding import fold_weight_views
from tensortap.pipeline.passes.layout.catalog import REWRITES
from tensortap.pipeline.passes.layout.rewrite import Context
from tensortap.pipeline.passes.layout.sizes import FAR, NEARBY, Shapes, other_sizes
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.planner.shapes import infer_facts
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.pipeline.store.atomic import replacing
from tensortap.pipeline.targets.target import HOST
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.inputs.sampling import without_notes
from tensortap.workflows.options.groups import Filling

MIN_AGREEMENT_DB = 80.0
WHOLE = Parallelism(1, 1)


class Rewriter:
    """It runs nothing until it writes, so it also tells a plain summary what `--fix` would do."""

    def __init__(
        self,
        model: Model,
        feeds: Mapping[str, Array],
        numerics: Numerics,
        max_extra_work: float,
        device_us: Mapping[str, float],
    ) -> None:
        self._model, self._feeds, self._numerics = model, feeds, numerics
        graph = fold_weight_views(model.as_written().graph)
        self.graph = replace(
            graph, layers=tuple(replace(x, op=x.nodes[0].op) for x in graph.layers)
        )
        self._shapes = {name: values.shape for name, values in feeds.items()}
        self._nearby = other_sizes(graph, self._shapes, NEARBY, self._fit)
        self._far = other_sizes(graph, self._shapes, FAR, self._fit)
        self._plan = model.plan(feeds, WHOLE, numerics)
        self._before = Cost.of(self._plan, numerics, model.block)
        limit = self._before.work * (1 + max_extra_work)
        self._chooser = Chooser(REWRITES, self._context, self._cost, limit, device_us)
        start = self._cost(self.graph) if self._before.leaving else None
        self._changes = list(self._chooser.changes(self.graph, start)) if start else []
        self.graph = self._changes[-1].graph if self._changes else self.graph

    def explained(
        self, rows: Sequence[ConversionRow], plan: Plan | None = None
    ) -> list[ConversionRow]:
        """Each that is in the model, with its advice. `plan` is by default the original's."""
        remedies, notes = Remedies(plan or self._plan, self._model.block), dict[str | None, str]()
        for change in reversed(self._chooser.too_costly):
            share = change.after.work / self._before.work - 1
            flag = f"--max-extra-work {share + 0.005:.2f}"
            words = f"It would go with {change.rewrite.name}, given {flag}."
            notes |= dict.fromkeys(change.gone, words)
        removers = (
            {}
            if plan
            else {x: change.rewrite.name for change in self._changes for x in change.gone}
        )

        def advice(row: ConversionRow) -> str | None:
            remover = removers.get(row.predicted or "")
            note = (
                f"--fix is predicted to remove it, with {remover}."
                if remover
                else notes.get(row.predicted)
            )
            return " ".join(filter(None, (remedies.advice(row), note))) or None

        return [
            replace(row, removed_by=removers.get(row.predicted), advice=advice(row))
            if row.predicted
            else row
            for row in rows
        ]

    def write(self, path: Path, executor: Executor) -> LayoutFix:
        plan = self._planned(self.graph)
        after, summary = (
            Cost.of(plan, self._numerics, self._model.block),
            summarise_plan(plan, self._numerics, {}),
        )
        with replacing(path) as draft:
            write_onnx(self.graph, Numerics(), draft, self._model.defaults)
            snr_db = self._agreement(draft, executor)
            if not snr_db >= MIN_AGREEMENT_DB:
                raise RunFailed(
                    f"The rewritten model agrees with {self._model.name} to {snr_db:.1f} dB, and "
                    f"not to {MIN_AGREEMENT_DB:.0f} dB, so {path} is not written."
                )
        return LayoutFix(
            path=str(path),
            count_before=len(self._before.conversions),
            count_after=len(after.conversions),
            bytes_before=self._before.bytes,
            bytes_after=after.bytes,
            work_before=self._before.work,
            work_after=after.work,
            snr_db=snr_db,
            rewrites=[
                AppliedRewrite(
                    rewrite.name,
                    layers,
                    len(old.conversions) - len(new.conversions),
                    old.bytes - new.bytes,
                    new.work - old.work,
                )
                for rewrite, layers, _, old, new in self._changes
            ],
            remaining=self.explained(summary.conversions if summary else (), plan),
        )

    def _agreement(self, path: Path, executor: Executor) -> float:
        """The file's worst SNR: on the given inputs, and on random ones of several sizes.

        Inputs of ones would hide a wrong order of values.
        """
        original, judge, found = self._model.as_written(), Judge(min_snr=MIN_AGREEMENT_DB), []
        file = Model(path, HOST.name).overridden_by(self._model.defaults).judged_against(original)
        for shapes in ({}, self._shapes, *self._nearby):
            try:
                case = self._case(file, shapes, executor)
            except UserError:
                # Shape inference lets some sizes pass that the original's kernels refuse.
                if shapes not in self._nearby or self._runs(original, shapes, executor):
                    raise
            else:
                found.append(case.judged(judge, EXACT, executor))
        return min(judgement.snr_db for judgement in found)

    def _case(self, model: Model, shapes: Shapes, executor: Executor) -> Case:
        """Without `shapes`, on the given inputs."""
        kept = {
            name: x
            for name, x in self._feeds.items()
            if not shapes or (x.dtype.kind != "f" and x.shape == shapes[name])
        }
        filling = Filling(shapes=shapes, fill="random")
        with without_notes():
            return model.case(kept, filling, Parallelism(executor.thread_count()), EXACT, executor)

    def _runs(self, model: Model, shapes: Shapes, executor: Executor) -> bool:
        try:
            plan, feeds, _ = self._case(model, shapes, executor)
            Reference.of(plan, feeds, executor)
        except UserError:
            return False
        return True

    def _facts(self, graph: Graph, shapes: Shapes) -> Facts:
        types = {
            name: TensorType(shapes[name], values.dtype) for name, values in self._feeds.items()
        }
        return infer_facts(graph, bind_graph(graph), types)

    def _fit(self, shapes: Shapes) -> bool:
        """A size at which a tensor would be left empty does not."""
        try:
            found = self._facts(self.graph, shapes).shapes
        except UserError:
            return False
        empty = [name for name, shape in found.items() if 0 in shape]
        given = self._facts(self.graph, self._shapes).shapes if empty else {}
        return all(0 in given.get(name, [0]) for name in empty)

    def _context(self, graph: Graph, leaving: frozenset[str]) -> Context:
        given, *others = (self._facts(graph, x) for x in (self._shapes, *self._nearby, *self._far))
        return Context(graph, given, others, self._model.block, leaving)

    def _planned(self, graph: Graph) -> Plan:
        return self._model.with_graph(graph).plan(self._feeds, WHOLE, self._numerics)

    def _cost(self, graph: Graph) -> Cost:
        return Cost.of(self._planned(graph), self._numerics, self._model.block)
