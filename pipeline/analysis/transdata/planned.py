"""The TransData summary of a plan, whose graph says exactly who reads what."""

from collections.abc import Mapping

from tensortap.ops.layouts.registry import LAYOUTS
from tensortap.ops.tensors import TensorType
from tensortap.pipeline.analysis.transdata.classifier import classify
from tensortap.pipeline.analysis.transdata.flow import Repacking, Step
from tensortap.pipeline.analysis.transdata.summary import (
    ConversionCollector,
    ConversionRow,
    TransDataSummary,
    added,
)
from tensortap.pipeline.ir.graph import Conversion
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import Plan


def summarise_plan(
    plan: Plan, numerics: Numerics, seconds: Mapping[str, float]
) -> TransDataSummary | None:
    """From the seconds that each layer took on this host. None where nothing converts."""
    if not any(layer.conversion for layer in plan.graph.layers):
        return None
    flow, collector = plan_flow(plan, numerics), ConversionCollector()
    times = {step: round(seconds.get(step.name, 0.0) * 1e6, 3) for step in flow}
    verdicts = classify(flow)
    for step in flow:
        if step.repacking:
            row = ConversionRow.of(step.name, step.repacking, verdicts[step], step.name)
            collector.add(collector.runs_of(row), times[step])
    return collector.summary("host", added(times.values()))


def plan_flow(plan: Plan, numerics: Numerics) -> list[Step]:
    """A step for each layer, in the graph's order."""
    stored, outputs = _stored_types(plan, numerics), set(plan.graph.outputs)
    flow: list[Step] = []
    writers: dict[str, Step] = {}
    for layer in plan.graph.layers:
        step = Step(layer.name, layer.op, is_output=not outputs.isdisjoint(layer.outputs))
        if layer.conversion:
            result = stored.get(layer.outputs[0])
            source = stored.get(layer.inputs[0], result)
            step.repacking = _repacking(layer.conversion, source, result)
            # A model's output keeps its name, and its conversion is a reader like any other.
            step.is_output = not outputs.isdisjoint(layer.inputs)
        if any(node.op not in ("Shape", "Size") for node in layer.nodes):
            for writer in dict.fromkeys(writers[n] for n in layer.inputs if n in writers):
                writer.readers.append(step)
        writers |= dict.fromkeys(layer.written, step)
        flow.append(step)
    return flow


def _stored_types(plan: Plan, numerics: Numerics) -> dict[str, TensorType]:
    """Of the tensors whose shapes do not depend on data."""
    return {
        write.name: TensorType(write.block.extent, write.stored_type(numerics))
        for programs in plan.stages
        for write in programs[0].writes()
        if write.block is not None
    }


def _repacking(
    formats: Conversion, source: TensorType | None, result: TensorType | None
) -> Repacking:
    if source is None or result is None:
        return Repacking(*formats, None, None)
    moved = _bytes_in(formats.input_format, source) + _bytes_in(formats.output_format, result)
    return Repacking(*formats, result.shape, moved)


def _bytes_in(layout: str, plain: TensorType) -> int:
    shape = LAYOUTS[layout].packed_shape(plain) if layout in LAYOUTS else plain.shape
    return TensorType(shape, plain.dtype).nbytes
