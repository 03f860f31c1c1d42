"""The main job: the figures of every tensor of a model."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.profile.summary import Summary, summarise
from tensortap.pipeline.analysis.profile.taps import (
    MEASURE,
    DumpTap,
    TensorRecord,
    dump_offsets,
    dump_taps,
)
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.progress import Flag, Progress, job_name
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.pipeline.runtime.records import Tap
from tensortap.pipeline.store.reader import store_location
from tensortap.pipeline.store.strict_json import to_json
from tensortap.pipeline.store.writer import StoreWriter, check_writable
from tensortap.workflows.inputs.given import ImageOptions, Inputs, given_arrays
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options import checked_blocks, parse_size, several
from tensortap.workflows.placement import open_executor
from tensortap.workflows.profile.dumps import (
    dated_store,
    dump_asked_by_environment,
    matching_tensors,
)
from tensortap.workflows.profile.run import Run

if TYPE_CHECKING:
    from distributed import Client

_log = logging.getLogger(__name__)


class Profiler:
    """Loads a model once, and plans once for each set of input shapes.

    The options are the flags of `tensortap profile`, and `client` is a Dask client to run on.
    With `workers`, `dashboard` or `scheduler`, close the profiler or use it in a `with` block.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        target: str = "host",
        precision: str | None = None,
        overflow: str = "inf",
        keep_fp32: str | Iterable[str] = (),
        mem_reuse: bool = True,
        blocks: int | None = None,
        memory_limit: int | str | None = None,
        threads: int | None = None,
        workers: int | None = None,
        dashboard: bool | str = False,
        scheduler: str | None = None,
        client: "Client | None" = None,
        preload: str | os.PathLike[str] | None = None,
    ) -> None:
        self._blocks, self._memory_limit = checked_blocks(blocks), parse_size(memory_limit)
        self._model = Model(model, target, mem_reuse)
        self._emulation = precision, overflow, several(keep_fp32)
        self._model.numerics(*self._emulation)  # refuses a wrong name before a cluster starts
        self._executor = open_executor(threads, workers, scheduler, client, dashboard, preload)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(given.name for given in self._model.graph.inputs)

    def run(
        self,
        inputs: Inputs = None,
        *,
        sample: str | os.PathLike[str] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        fill: str = "ones",
        seed: int = 0,
        output: str | os.PathLike[str] | None = None,
        dump: bool | None = None,
        dump_only: str | Iterable[str] = (),
        overwrite: bool = False,
        **images: Unpack[ImageOptions],
    ) -> Run:
        """Profile one set of inputs: arrays by name, or files as `-i` takes them.

        With `dump` left as None, the environment decides.
        """
        given = given_arrays(self._model.graph, inputs, sample, images)
        feeds = self._model.feeds(given, shapes, fill, seed)
        # A weight that is fed is not folded, so a kept name may stand for another layer.
        numerics = self._model.overridden_by(given).numerics(*self._emulation)
        parallelism = Parallelism(self._executor.thread_count(), self._blocks, self._memory_limit)
        plan = self._model.plan(feeds, parallelism, numerics)
        dumped = matching_tensors(plan, several(dump_only))
        if not dumped and (dump_asked_by_environment() if dump is None else dump):
            dumped = plan.slots
        if output is None and not dumped:
            summary, outputs, _ = self._profile(plan, feeds, numerics, {})
            return Run(summary, None, outputs)
        location = store_location(dated_store() if output is None else output)
        check_writable(location, overwrite)
        run = self._profile_into(location, plan, feeds, numerics, dumped, overwrite)
        _log.info(f"The run is stored in {location}")
        return run

    def close(self) -> None:
        self._executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _profile_into(
        self,
        location: str,
        plan: Plan,
        feeds: Mapping[str, Array],
        numerics: Numerics,
        dumped: Collection[str],
        overwrite: bool,
    ) -> Run:
        with StoreWriter.replacing(location, "profile", overwrite) as store:
            if dumped:
                self._executor.check_reaches(location)
            taps = dump_taps(plan, store, dumped) if dumped else {}
            summary, outputs, records = self._profile(plan, feeds, numerics, taps)
            lods = dump_offsets(plan, store, dumped, feeds, records)
            arrays: dict[str, Any] = {"run": store.token} if dumped else {}
            arrays |= {"lods": lods} if lods else {}
            store.publish({"summary": to_json(summary) | arrays})
        return Run(summary, location, outputs, arrays)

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
        flags = tuple(Flag(row.layer, row.name, 1) for row in summary.tensors if row.nan or row.inf)
        executor.report(Progress(job, job, done=1, total=1, flagged=flags))
        return summary, outputs, records.tensors
