"""A loaded model with its plans: what every job that runs a model starts from."""

import copy
import functools
import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from tensortap.ops.formats.floats import FP16
from tensortap.ops.formats.grids import Grid
from tensortap.ops.tensors import Array, TensorType
from tensortap.pipeline.analysis.verdict.cases import Case, Reference
from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.dispatch.binding import bind_graph, kernels_of
from tensortap.pipeline.dispatch.plugins import load_plugin
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.frontends.load import load_model
from tensortap.pipeline.ir.conversion import computes_in_low_precision, declared_precision
from tensortap.pipeline.ir.graph import Graph, Input
from tensortap.pipeline.ir.sources import Source
from tensortap.pipeline.numerics.policy import INT8, Numerics
from tensortap.pipeline.passes import cutting
from tensortap.pipeline.passes.splitting import split_layers
from tensortap.pipeline.planner.plan import Plan, make_plan
from tensortap.pipeline.planner.shapes import infer_facts
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.pipeline.targets.schemes import Scheme, find_scheme
from tensortap.pipeline.targets.table import find_target, target_for, with_aipp
from tensortap.pipeline.targets.target import HOST
from tensortap.workflows.inputs.feeds import resolve_feeds, without_results
from tensortap.workflows.inputs.keeping import LayerNames
from tensortap.workflows.options.groups import Emulation, Filling, Metrics
from tensortap.workflows.options.paths import Place
from tensortap.workflows.text import counted

if TYPE_CHECKING:  # only int8 needs them
    from tensortap.pipeline.analysis.quantization.quantizer import Quantizer
    from tensortap.pipeline.stats.ranges import Ranges

_PLANS_KEPT = 16
_CONVERSIONS = re.compile(r"(/(layout|precision|target)_trans)+$")


class Model:
    """`graph` is `loaded` with the target's fusions, and a plan's its conversions."""

    def __init__(
        self,
        name: str | os.PathLike[str],
        target: str,
        mem_reuse: bool = True,
        until: Sequence[str] = (),
        skip_unsupported: bool = False,
        aipp: bool = False,
    ) -> None:
        self.name, asked = os.fspath(name), find_target(target)
        whole = load_model(self.name)
        loaded = _part_of(whole, until, skip_unsupported)
        remaining = set(loaded.layers)
        self.left_out = {x.name: x.op for x in whole.layers if x not in remaining}
        self._target, self._mem_reuse = target_for(loaded, asked), mem_reuse
        self._target = with_aipp(self._target) if aipp else self._target
        self.target, self.block = self._target.name, self._target.block
        self.reference: Model | None = None
        self.defaults: dict[str, Source] = {}  # of the weights that are fed
        self._ranges: Mapping[str, Ranges] = {}
        self._prepare(loaded)
        self._start_caches()

    @classmethod
    def load(cls, name: Place, emulation: Emulation, reference: Place | None = None) -> "Model":
        for plugin in emulation.plugins:
            load_plugin(plugin)
        cut = emulation.until, emulation.skip_unsupported
        model = cls(name, emulation.target, emulation.mem_reuse, *cut, emulation.aipp)
        if reference is None:
            return model
        ends = model.loaded.outputs if model.left_out else ()
        return model.judged_against(cls(reference, HOST.name, until=ends))

    def __getstate__(self) -> dict[str, object]:
        """A worker that is sent the model makes its own plans."""
        return {name: value for name, value in vars(self).items() if name not in ("_plan", "_fed")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._start_caches()

    def overridden_by(self, given: Container[str]) -> "Model":
        """With each weight that is given a feed made an input, which no fusion can then fold."""
        fed = tuple(weight for weight in self.graph.overridable if weight.name in given)
        return self._fed(fed) if fed else self

    def judged_against(self, reference: "Model | None") -> "Model":
        if reference and not _has_the_interface(self.graph, reference.graph):
            raise UserError(
                f"{self.name} {_interface(self.graph)}, but its reference {reference.name} "
                f"{_interface(reference.graph)}. Give two forms of one model."
            )
        model = copy.copy(self)
        model.reference = reference
        return model

    def as_written(self) -> "Model":
        """With the layers that it has as an ONNX file: none fused, and one for each node."""
        model, graph = copy.copy(self), split_layers(self.loaded)
        if self._target is HOST and graph is self.loaded:
            return self
        model._target, model.target = HOST, HOST.name
        model._prepare(graph)
        return model

    def with_graph(self, graph: Graph) -> "Model":
        """As if `graph` had been loaded in place of its own."""
        model = copy.copy(self)
        model._prepare(graph)
        return model

    def calibrated(self, ranges: "Mapping[str, Ranges]") -> "Model":
        model = copy.copy(self)
        model._ranges = ranges
        return model

    def refuse_quantized(self) -> None:
        if self.declared_precision == INT8 or self.graph.grids:
            raise UserError(
                f"{self.name} is already quantized. Give its float original or, to judge this "
                "one, run: tensortap diagnose QUANTIZED --reference ORIGINAL"
            )

    def scheme(self, emulation: Emulation) -> Scheme:
        return find_scheme(emulation.scheme) if emulation.scheme else self._target.scheme

    def quantizer(self, emulation: Emulation) -> "Quantizer":
        """With the plain minima and maxima of its calibration."""
        from tensortap.pipeline.analysis.quantization.placement import Candidates
        from tensortap.pipeline.analysis.quantization.quantizer import Quantizer

        facts = infer_facts(
            self.graph, self._bindings, {x.name: x.dtype for x in self.graph.inputs}
        )
        candidates = Candidates(self.graph, facts, self.scheme(emulation), ())
        if missing := candidates.observed().keys() - self._ranges.keys():
            raise UserError(f"The calibration has no range for the tensor {min(missing)!r}.")
        return Quantizer(candidates, self._ranges)

    def layer_names(self) -> LayerNames:
        return LayerNames(self.graph, self.loaded)

    def members_of(self, layers: Container[str]) -> set[str]:
        """The model's own layers that these stand for."""
        return {name for x in self.graph.layers if x.name in layers for name in x.names}

    def feeds(self, given: Mapping[str, ArrayLike], filling: Filling) -> dict[str, Array]:
        """An array for each input: checked where it is given, and filled where it is not."""
        graph = self.overridden_by(given).graph
        return resolve_feeds(graph.inputs, without_results(graph, given), filling)

    def plan(
        self,
        feeds: Mapping[str, Array],
        parallelism: Parallelism,
        numerics: Numerics | None = None,
    ) -> Plan:
        """The layers that the device runs with `numerics`, by default the target's own.

        Any other numerics can be run on the plan.
        """
        types = tuple((name, TensorType.of(value)) for name, value in feeds.items())
        placed_for = (
            numerics.precision if numerics and self._target.place else self._target.precision
        )
        return self.overridden_by(feeds)._plan(types, parallelism, placed_for)

    def case(
        self,
        given: Mapping[str, ArrayLike],
        filling: Filling,
        parallelism: Parallelism,
        numerics: Numerics,
        executor: Executor,
    ) -> Case:
        """This runs the reference, if there is one, on the inputs as they were given."""
        feeds, reference = self.feeds(given, filling), None
        if self.reference:
            exact = self.reference.feeds({**feeds, **given}, filling)
            reference = Reference.of(self.reference.plan(exact, parallelism), exact, executor)
            reference = reference.renamed(counterparts(self.graph, self.reference.graph))
        return Case(self.plan(feeds, parallelism, numerics), feeds, reference)

    def judge(self, metrics: Metrics) -> Judge:
        judged = counterparts(self.graph, (self.reference or self).graph)
        return Judge.of(metrics.metrics, metrics.min_snr, judged)

    def cut_warnings(self) -> Iterator[str]:
        if self.left_out:
            first, ops = next(iter(self.left_out)), listing(dict.fromkeys(self.left_out.values()))
            yield (
                f"Only a part of the model is run, up to {listing(self.graph.outputs)}. "
                f"Left out: {counted(len(self.left_out), 'layer')} ({ops}), from {first} on."
            )

    @property
    def converted_to(self) -> str | None:
        """Its declared precision, if it computes in that or is set against an original."""
        return self.declared_precision if self._computes_low or self.reference else None

    def verdict_warnings(self, numerics: Numerics) -> Iterator[str]:
        """What no verdict on this model can cover."""
        yield from self.cut_warnings()
        if self.declared_precision and not self.reference:
            yield (
                f"{self.name} is already in {self.declared_precision}, and is judged against "
                "itself with float32 arithmetic. Damage done by the conversion cannot be seen: "
                "give the original with --reference."
            )
        if self.runs_as_declared(numerics) and (own := self._target.precision) != "fp32":
            yield (
                f"{self.name} runs in the types that it declares. If {self.target} is to run its "
                f"float32 layers in {own} too, add --precision {own}."
            )

    def runs_as_declared(self, numerics: Numerics) -> str | None:
        """The precision of a converted model, where `numerics` leave its types as they are."""
        return None if numerics.rounds else self.converted_to

    def judged_numerics(self, emulation: Emulation) -> Numerics:
        """A converted model runs in the types that it declares, unless a precision is given."""
        if self.converted_to and emulation.precision is None:
            emulation = replace(emulation, precision="fp32")
        return self.numerics(emulation)

    def numerics(self, emulation: Emulation) -> Numerics:
        keep = self.layer_names().resolve(emulation.keep_fp32) if emulation.keep_fp32 else set()
        precision = emulation.precision or self._target.precision
        if precision == INT8:
            return self.quantizer(emulation).numerics().keeping(keep)
        if emulation.scheme:
            raise UserError("--scheme is for int8. Add --precision int8 and --calibration.")
        has_fp16 = FP16.name in (precision, self.declared_precision)
        arithmetic = (
            self._target.arithmetic if has_fp16 and emulation.arithmetic == "target" else None
        )
        numerics = Numerics.named(precision, emulation.overflow, keep).computing(arithmetic)
        return numerics.with_grids(self._own_grids()) if self.graph.grids else numerics

    def _own_grids(self) -> dict[str, dict[str, Grid]]:
        grids, layers = self.graph.grids, self.graph.layers
        if lost := grids.keys() & {x for y in self.loaded.layers for x in y.outputs} - {
            x for y in layers for x in y.outputs
        }:
            raise UserError(
                f"{self.target} fuses the quantized tensor {min(lost)!r} away. Use host."
            )
        return {
            x.name: own for x in layers if (own := {n: grids[n] for n in x.outputs if n in grids})
        }

    def _prepare(self, loaded: Graph) -> None:
        self.loaded, self.graph = loaded, self._target.rewritten(loaded)
        self.declared_precision = declared_precision(loaded)
        self._computes_low = bool(self.declared_precision) and computes_in_low_precision(loaded)
        self._bindings, self._kernels = bind_graph(self.graph), kernels_of(self.graph)

    def _start_caches(self) -> None:
        self._plan = functools.lru_cache(_PLANS_KEPT)(self._make_plan)
        self._fed = functools.lru_cache(_PLANS_KEPT)(self._with_inputs)

    def _with_inputs(self, fed: tuple[Input, ...]) -> "Model":
        model, graph, names = copy.copy(self), self.loaded, {weight.name for weight in fed}
        weights = {name: source for name, source in graph.weights.items() if name not in names}
        model.defaults = self.defaults | {name: graph.weights[name] for name in sorted(names)}
        rest = tuple(weight for weight in graph.overridable if weight.name not in names)
        model._prepare(replace(graph, inputs=graph.inputs + fed, weights=weights, overridable=rest))
        return model

    def _make_plan(
        self, types: tuple[tuple[str, TensorType], ...], parallelism: Parallelism, precision: str
    ) -> Plan:
        graph, bindings, inputs = self.graph, self._bindings, dict(types)
        if self._target.place and precision != INT8:  # no target has its integer kernels listed
            graph = self._target.place(graph, infer_facts(graph, bindings, inputs), precision)
            bindings = bind_graph(graph, self._kernels)
        return make_plan(
            graph, bindings, inputs, parallelism, self._mem_reuse, self._target.pooling
        )


def _part_of(graph: Graph, until: Sequence[str], skip_unsupported: bool) -> Graph:
    """A ZipMap only labels a classifier's scores, so the model ends before it without a flag."""
    graph = cutting.until(graph, until) if until else graph
    only_maps = any(x.op == "ZipMap" for x in graph.layers) and all(
        x.op == "ZipMap" for x in cutting.unsupported_layers(graph)
    )
    return cutting.without_unsupported(graph) if skip_unsupported or only_maps else graph


def counterparts(graph: Graph, reference: Graph) -> dict[str, str]:
    """The reference's name for each output that it has too. A device's ends in its conversions."""
    names = {
        name: name if name in reference.outputs else _CONVERSIONS.sub("", name)
        for name in graph.outputs
    }
    return {ours: theirs for ours, theirs in names.items() if theirs in reference.outputs}


def _has_the_interface(graph: Graph, reference: Graph) -> bool:
    """It may have further outputs, which nothing is held against."""
    ours, theirs = ({given.name for given in side.inputs} for side in (graph, reference))
    return ours == theirs and {*counterparts(graph, reference).values()} == {*reference.outputs}


def _interface(graph: Graph) -> str:
    inputs, outputs = sorted(given.name for given in graph.inputs), sorted(set(graph.outputs))
    return f"takes {inputs} and gives {outputs}"
