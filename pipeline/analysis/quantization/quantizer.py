"""A model, a scheme and a calibration, from which follow the numerics of any choice of layers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import ml_dtypes
import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.formats.grids import Grid
from tensortap.ops.tensors import FLOAT32, Array
from tensortap.pipeline.analysis.quantization.clipping import least_error_range
from tensortap.pipeline.analysis.quantization.placement import Candidates, Placement, Site
from tensortap.pipeline.analysis.quantization.products import Access, Product, primitive
from tensortap.pipeline.analysis.quantization.saturation import trimmed
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.ir.sources import read_whole
from tensortap.pipeline.numerics.policy import Format, LayerNumerics, Numerics
from tensortap.pipeline.stats.ranges import Ranges

BLOCK_SIZE = 32  # of weights that are quantized alone

_INT8, _INT32 = np.dtype(np.int8), np.dtype(np.int32)
_WEIGHT_TYPES = {"int8": _INT8, "int4": np.dtype(ml_dtypes.int4)}
_MAX_BIAS_CODE = 2.0**24  # which leaves an int32 sum its room, and is exact in float32
_BOUNDED = ("Clip", "HardSigmoid", "Sigmoid", "Softmax", "Tanh")
_INSIDE = 1 - 1e-6  # a runtime drops a Clip only if the grid lies within its bounds


@dataclass(frozen=True, eq=False)
class Quantizer:
    """By default it takes plain minima and maxima, and rounds to nearest.

    One that `trims` leaves out what a result's activation does not tell apart. `margin` widens
    each range. `codes` of weights and `offsets` to biases are by layer.
    """

    candidates: Candidates
    measured: Mapping[str, Ranges]
    trims: bool = False
    least_error: bool = False
    margin: float = 1.0
    codes: Mapping[str, Array] = field(default_factory=dict)
    offsets: Mapping[str, Array] = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        return self.candidates.graph

    @cached_property
    def ranges(self) -> Mapping[str, Ranges]:
        results = self.candidates.results.items() if self.trims else ()
        axes = {result.tensor: product.result_axis for product, result in results}
        inner = {n: trimmed(self.candidates, n, axis, self.measured[n]) for n, axis in axes.items()}
        return {**self.measured, **inner}

    @cached_property
    def placement(self) -> Placement:
        return Placement(self.candidates, self.measured)

    @property
    def sites(self) -> dict[str, Site]:
        return self.placement.sites

    def numerics(self, sites: Iterable[str] | None = None) -> Numerics:
        """With these sites quantized, by default all, and everything else in float32."""
        layers = defaultdict[str, dict[str, Format]](dict)
        for site in self.sites if sites is None else sites:
            for (layer, tensor), grid in self.grids[site].items():
                layers[layer][tensor] = grid
        own = {name: LayerNumerics(tensors=tuple(grids.items())) for name, grids in layers.items()}
        return Numerics(layers=own, integer=True)

    @cached_property
    def grids(self) -> dict[str, dict[Access, Grid]]:
        """Of each site."""
        owners = {name for site in self.sites.values() for name in site.rounded.values()}
        shared = {name: self._tensor_grid(name) for name in owners}
        grids = {}
        for name, site in self.sites.items():
            own = {access: shared[owner] for access, owner in site.rounded.items()}
            source = own.get(Access(name, site.product.operands[0]))
            grids[name] = own | dict(self._parameter_grids(site.product, source))
        return grids

    def format_name(self, product: Product) -> str:
        grid = self.grids[product.name][Access(product.name, product.operands[1])]
        return grid.zero_point.dtype.name.removeprefix("u")

    def range_of(self, tensor: str) -> Ranges:
        if tensor not in self.graph.weights:
            return self.ranges[tensor]
        values = read_whole(self.graph.weights[tensor])
        return Ranges.of(values, Block.whole(values.shape), None)

    @cached_property
    def _symmetric_pairs(self) -> set[str]:
        pairs = (
            p for p in self.candidates.products if self.graph.weights.keys().isdisjoint(p.operands)
        )
        return {x for p in pairs for x in p.operands if self.candidates.scheme.symmetric_pairs}

    def _tensor_grid(self, tensor: str) -> Grid:
        scheme, seen = self.candidates.scheme, self.range_of(tensor)
        op = primitive(self.candidates.wiring.writers.get(tensor))
        if op and op in scheme.fixed:
            scale, zero_point = scheme.fixed[op]
            return Grid(np.array(scale, FLOAT32), np.array(zero_point, _INT8))
        readers = self.candidates.wiring.readers[tensor]
        is_weight = tensor in self.graph.weights
        symmetric = scheme.symmetric or tensor in self._symmetric_pairs
        symmetric |= is_weight and any(primitive(x) not in scheme.others for x in readers)
        low, high = (-seen.peak, seen.peak) if symmetric else (seen.low, seen.high)
        if not is_weight and seen.peak:
            inner = least_error_range(seen, symmetric) if self.least_error else (low, high)
            wanted = np.multiply(inner, self.margin)
            low, high = wanted.clip(low * _INSIDE, high * _INSIDE) if op in _BOUNDED else wanted
        if not seen.peak:  # calibration saw only zeros, and the data may hold more
            low, high = -1.0, 1.0
        codes = np.dtype(scheme.inputs)
        return Grid.symmetric(high, _INT8) if symmetric else Grid.spanning(low, high, codes)

    def _parameter_grids(
        self, product: Product, source: Grid | None
    ) -> Iterator[tuple[Access, Grid]]:
        if product.weight is None:
            return
        scheme, bias, offset = self.candidates.scheme, None, self.offsets.get(product.name)
        weights = read_whole(self.graph.weights[product.weight])
        if product.bias:
            bias = read_whole(self.graph.weights[product.bias.tensor])
        is_integer = source is not None and product.node.op in scheme.int32_bias
        least = np.zeros(1)
        if source and bias is not None:  # a runtime may make integers of a float bias too
            least = np.abs(bias) / (float(source.scale) * _MAX_BIAS_CODE)
        grid = self._weight_grid(product, weights, least)
        yield (
            Access(product.name, product.weight),
            replace(grid, chosen=self.codes.get(product.name)),
        )
        if product.bias is None or bias is None or not (is_integer or offset is not None):
            return
        wanted = bias.astype(np.float64) + (0 if offset is None else offset)
        if source and is_integer:
            scales = np.resize(grid.scale, bias.shape) if grid.scale.ndim else grid.scale
            scale = np.asarray(source.scale * scales)
        else:
            scale = Grid.symmetric(np.abs(wanted).max(), _INT32).scale * 2**7
        codes = np.rint(wanted / scale).clip(-(2**30), 2**30).astype(_INT32)
        zeros = np.zeros(scale.shape, _INT32)
        yield product.bias, Grid(np.asarray(scale), zeros, chosen=codes, as_floats=not is_integer)

    def _weight_grid(self, product: Product, weights: Array, least_scales: Array) -> Grid:
        scheme, axis = self.candidates.scheme, product.weight_axis
        if scheme.weights and weights.ndim == 2:
            starts, codes = (
                np.arange(0, weights.shape[1 - axis], BLOCK_SIZE),
                _WEIGHT_TYPES[scheme.weights],
            )
            low, high = (x.reduceat(weights, starts, 1 - axis) for x in (np.minimum, np.maximum))
            return Grid.spanning(low, high, codes, 1 - axis, BLOCK_SIZE)
        peaks = np.abs(weights).max(tuple(at for at in range(weights.ndim) if at != axis))
        if least_scales.size > 1:
            least_scales = least_scales.reshape(-1, len(peaks)).max(0)
        peaks = np.maximum(peaks, least_scales * np.iinfo(_INT8).max)
        is_per_channel = product.node.op in scheme.per_channel
        return Grid.symmetric(peaks if is_per_channel else peaks.max(), _INT8, axis)
