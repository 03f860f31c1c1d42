"""What a format does to weights, constants and inputs, which no run is needed to see."""

import functools
from collections.abc import Mapping

from tensortap.ops.buffers import contiguous, copy
from tensortap.ops.formats.floats import FloatFormat
from tensortap.ops.tensors import FLOAT32, Array
from tensortap.pipeline.analysis.diagnosis.wiring import PlanWiring
from tensortap.pipeline.ir.sources import Source, small_blocks
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.stats.deviation import Deviation


def roundings_of(wiring: PlanWiring, numerics: Numerics) -> dict[str, FloatFormat]:
    """The format of each tensor that some layer rounds."""
    return {
        tensor: form
        for name, layer in wiring.layers.items()
        for tensor, declared in layer.rounded.items()
        if isinstance(form := numerics.format(name, "outputs", tensor, declared), FloatFormat)
    }


def storage_error(exact: Array, form: FloatFormat | None) -> Deviation:
    if form is None:
        return Deviation()
    values = contiguous(exact, FLOAT32)
    return Deviation.of(values, form.round_in_place(copy(values)))


def storage_errors(
    sources: Mapping[str, Source], roundings: Mapping[str, FloatFormat]
) -> dict[str, Deviation]:
    return {
        name: functools.reduce(
            Deviation.merge,
            (storage_error(source.read(block), form) for block in small_blocks(source.type)),
        )
        for name, source in sources.items()
        if (form := roundings.get(name))
    }


def changed_weights(
    reference: Mapping[str, Source], converted: Mapping[str, Source]
) -> dict[str, Deviation]:
    """Of those that two models hold under one name, in one shape."""
    return {
        name: functools.reduce(
            Deviation.merge,
            (
                Deviation.of(ours.read(block), theirs.read(block))
                for block in small_blocks(ours.type)
            ),
        )
        for name, ours in reference.items()
        if (theirs := converted.get(name)) and theirs.type.shape == ours.type.shape
    }
