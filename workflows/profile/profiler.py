"""The main job: the statistics of every tensor of a model."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.profile.summary import Summary, summarise
from tensortap.pipeline.analysis.profile.taps import (
    MEASURE,
    DumpTap,
    TensorRecord,
    dump_offsets,
    dump_taps,
)
from tensortap.pipeline.analysis.verdict.cases import Case
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.progress import Flag, Progress, job_name
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.pipeline.runtime.records import Tap
from tensortap.pipeline.store.locations import located
from tensortap.pipeline.store.strict_json import to_json
from tensortap.pipeline.store.writer import StoreWriter, check_writable
from tensortap.workflows.inputs.given import Given, given_arrays
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.declaration import takes
from tensortap.workflows.options.groups import (
    Emulation,
    Inputs,
    Placement,
    ProfileOutput,
    RunOptions,
    Splitting,
)
from tensortap.workflows.options.paths import Place
from tensortap.workflows.placement import open_executor
from tensortap.workflows.profile.dumps import (
    dated_store,
    dump_asked_by_environment,
    matching_tensors,
)
from tensortap.workflows.profile.run import Run

_log = logging.getLogger(__name__)


class Profiler:
    """Loads a model once, and plans once for each set of input shapes.

    The options are the flags of `tensortap profile`, and `client` is a Dask client to run on.
    With `workers`, `dashboard` or `scheduler`, close the profiler or use it in a `with` block.
    """

    @takes(Emulation, Splitting, Placement)
    def __init__(self, model: Place, **keywords: Any) -> None:
        self._emulation, self._splitting = Emulation.of(keywords), Splitting.of(keywords)
        placement = Placement.of(keywords)
        self._model = Model.load(model, self._emulation)
        for warning in self._model.cut_warnings():
            _log.warning(warning)
        self._calibrated: tuple[RunOptions, Model] | None = None
        if not self._emulation.calibration:
            self._model.numerics(self._emulation)  # refuses a wrong name before a cluster starts
        self._executor = open_executor(placement)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(given.name for given in self._model.graph.inputs)

    @takes(Inputs, ProfileOutput)
    def run(self, inputs: Given = None, **keywords: Any) -> Run:
        """Profile one set of inputs: arrays by name, or files as `-i` takes them.

        With `dump` left as None, the environment decides.
        """
        options, out = Inputs.of(keywords | {"inputs": inputs}), ProfileOutput.of(keywords)
        given = given_arrays(self._model.graph, options, bool(self._emulation.calibration))
        feeds = self._model.feeds(given, options)
        # A weight that is fed is not folded, so a kept name may stand for another layer.
        numerics = self._with_calibration(options).overridden_by(given).numerics(self._emulation)
        parallelism = Parallelism(self._executor.thread_count(), **vars(self._splitting))
        plan = self._model.plan(feeds, parallelism, numerics)
        dumped = matching_tensors(plan, out.dump_only)
        if not dumped and (dump_asked_by_environment() if out.dump is None else out.dump):
            dumped = plan.slots
        if out.output is None and not dumped:
            summary, outputs, _ = self._profile(plan, feeds, numerics, {})
            return Run(summary, None, outputs)
        location = located(dated_store() if out.output is None else out.output)
        check_writable(location, out.overwrite)
        with StoreWriter.replacing(location, "profile", out.overwrite) as store:
            if dumped:
                self._executor.check_reaches(location)
            taps = dump_taps(plan, store, dumped) if dumped else {}
            summary, outputs, records = self._profile(plan, feeds, numerics, taps)
            lods = dump_offsets(plan, store, dumped, feeds, records)
            arrays: dict[str, Any] = {"run": store.token} if dumped else {}
            arrays |= {"lods": lods} if lods else {}
            store.publish({"summary": to_json(summary) | arrays})
        _log.info(f"The run is stored in {location}")
        return Run(summary, location, outputs, arrays)

    def close(self) -> None:
        self._executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _with_calibration(self, inputs: Inputs) -> Model:
        """The calibration's samples are read with the run's flags, and again if those change."""
        if not self._emulation.calibration:
            return self._model
        from tensortap.workflows.inputs.calibration import with_calibration

        options = RunOptions.of(inputs.changed() | self._emulation.changed())
        if self._calibrated is None or self._calibrated[0] != options:
            self._calibrated = options, with_calibration(self._model, options, self._executor)
        return self._calibrated[1]

    def _profile(
        self,
        plan: Plan,
        feeds: Mapping[str, Array],
        numerics: Numerics,
        dumps: Mapping[str, DumpTap],
    ) -> tuple[Summary, dict[str, Array], dict[str, TensorRecord]]:
        model, executor = self._model, self._executor
        job = job_name(model.name, numerics.precision)
        taps: dict[str, Tap[TensorRecord]] = {**dict.fromkeys(plan.slots, MEASURE), **dumps}
        with executor.span(job):
            records, (outputs,), tasks = execute(plan, feeds, [numerics], taps, executor)
        summary = summarise(model.name, model.target, plan, numerics, records, tasks)
        if model.left_out:
            summary = replace(summary, left_out=tuple(model.left_out), until=model.loaded.outputs)
        if numerics.integer:
            summary = self._with_grids(summary, Case(plan, feeds), numerics)
        flags = tuple(Flag(row.layer, row.name, 1) for row in summary.tensors if row.nan or row.inf)
        executor.report(Progress(job, job, done=1, total=1, flagged=flags))
        return summary, outputs, records.tensors

    def _with_grids(self, summary: Summary, case: Case, numerics: Numerics) -> Summary:
        from tensortap.pipeline.analysis.quantization.usage import grid_uses

        uses = grid_uses(numerics, case, self._executor)
        for row in summary.tensors:
            if use := uses.get(row.name):
                row.scale, row.clipped, row.levels = use.scale, use.clipped, use.levels
        return replace(
            summary, calibration=self._emulation.calibration, scheme=self._emulation.scheme
        )
