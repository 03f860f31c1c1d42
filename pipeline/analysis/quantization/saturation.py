"""The part of a tensor's range that its activation tells apart. Hard-swish is flat under -3.

Exporters spell an activation in many ways, so it is found by running its layers on a ramp.
"""

from dataclasses import replace

import numpy as np

from tensortap.ops.tensors import FLOAT32, Array
from tensortap.pipeline.analysis.quantization.placement import Candidates
from tensortap.pipeline.analysis.quantization.products import primitive
from tensortap.pipeline.dispatch.binding import as_outputs, bind
from tensortap.pipeline.ir.graph import Layer
from tensortap.pipeline.ir.sources import read_whole
from tensortap.pipeline.stats.ranges import Ranges

_POINTWISE = frozenset(
    {"Add", "Clip", "Div", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "Mish", "Mul"}
    | {"Relu", "Sigmoid", "Softplus", "Sub", "Tanh"}
)
_POINTS, _SPARE_POINTS = 256, 2  # a grid's end may lie half a step inside its range
_FLAT = 2.0**-12  # of the activation's own range


def trimmed(candidates: Candidates, tensor: str, axis: int, seen: Ranges) -> Ranges:
    shape = candidates.facts.shapes.get(tensor)
    if not shape or len(seen.lows) != shape[axis] or not np.isfinite(seen.channels).all():
        return seen
    ramp = np.linspace(seen.lows, seen.highs, _POINTS, dtype=FLOAT32)
    results = _activations(
        candidates, tensor, ramp.reshape(*ramp.shape, *(1,) * len(shape[axis:][1:]))
    )
    curves = np.stack([x.reshape(ramp.shape) for x in results]) if results else ramp[None]
    tolerance, channels = _FLAT * np.ptp(curves, 1, keepdims=True), np.arange(ramp.shape[1])

    def end(order: slice) -> Array:
        differs = ~(np.abs(curves - curves[:, order][:, :1]) <= tolerance).all(0)[order]
        return np.asarray(ramp[order][(differs.argmax(0) - 1 - _SPARE_POINTS).clip(0), channels])

    return replace(seen, channels=np.vstack([end(np.s_[:]), end(np.s_[::-1]), seen.channels[2:]]))


def _activations(candidates: Candidates, tensor: str, ramp: Array) -> list[Array]:
    """Each pointwise function of the tensor that another layer reads, or that is an output."""
    readers, weights = candidates.wiring.readers, candidates.graph.weights
    values, inside, waiting = {tensor: ramp}, set[Layer](), list(readers[tensor])

    def is_known(name: str) -> bool:
        kind = weights[name].type if name in weights else None
        shapes = ramp.shape[1:], (1, *ramp.shape[1:])
        return name in values or bool(kind and (kind.size == 1 or kind.shape in shapes))

    for layer in waiting:
        binding = bind(layer.nodes[0]) if primitive(layer) in _POINTWISE else None
        if binding and layer not in inside and all(map(is_known, layer.inputs)):
            known = {x: values[x] if x in values else read_whole(weights[x]) for x in layer.inputs}
            arguments = (known[x] if isinstance(x, str) else x for x in binding.arguments)
            with np.errstate(all="ignore"):
                result = as_outputs(binding.function(*arguments))[0]
            values[layer.outputs[0]] = result.reshape(ramp.shape).copy()
            inside.add(layer)
            waiting += readers[layer.outputs[0]]
    outputs = candidates.graph.outputs
    return [x for n, x in values.items() if n in outputs or not inside.issuperset(readers[n])]
