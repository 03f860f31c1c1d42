"""Rounds weights so that their errors cancel on real inputs (GPTQ; Frantar et al., 2022).

Columns are rounded one at a time, and those still to come make up for each one's error, as far as
the correlations of the inputs allow.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.conv.windows import sliding
from tensortap.ops.formats.grids import Grid
from tensortap.ops.kernels.registry import op
from tensortap.ops.tensors import FLOAT32, Array, Shape
from tensortap.pipeline.analysis.quantization.products import Access, Product
from tensortap.pipeline.analysis.quantization.quantizer import Quantizer
from tensortap.pipeline.ir.graph import Graph, Layer, Node
from tensortap.pipeline.ir.sources import read_whole

_DOMAIN = "tensortap.quantize"
_MAX_COLUMNS = 4096
_MAX_GRAM_BYTES = 128 << 20  # of the layers that are measured in one pass over the samples
_MAX_VALUES, _MIN_ROWS, _MAX_ROWS = 1 << 19, 64, 1024  # taken of a layer's input in one sample
_DAMPING = 0.01
_PANEL = 64


def passes(quantizer: Quantizer) -> Iterator[list[Product]]:
    """The products to compensate, in groups whose Gram matrices fit in memory together."""
    group, size = list[Product](), 0
    for product in (site.product for site in quantizer.sites.values()):
        is_plain = product.node.op != "ConvTranspose" and not product.node.attributes.get("transA")
        if not (product.weight and is_plain and product.operands[0] not in quantizer.graph.weights):
            continue
        kind = quantizer.graph.weights[product.weight].type
        columns = kind.size // kind.shape[product.weight_axis]
        if 1 < columns <= _MAX_COLUMNS:
            needed = product.groups * columns**2 * FLOAT32.itemsize
            if group and size + needed > _MAX_GRAM_BYTES:
                yield group
                group, size = [], 0
            group.append(product)
            size += needed
    if group:
        yield group


def probed(graph: Graph, products: Sequence[Product]) -> Graph:
    """The model up to the last of `products`. Its outputs, in their order, go to `gram_of`."""
    probes, layers = {product.layer: product for product in products}, list[Layer]()
    for layer in graph.layers:
        if product := probes.get(layer):
            shape, name = graph.weights[product.operands[1]].type.shape, f"rows: {layer.name}"
            window = {"window": {**product.node.attributes, "kernel_shape": shape[2:]}}
            node = Node("Rows", product.operands[:1], (name,), 1, window, _DOMAIN)
            layers.append(Layer(name, node.op, (node,), node.outputs, rounds=False))
            if product is products[-1]:
                break
        layers.append(layer)
    outputs = tuple(x.name for x in layers if x.nodes[0].domain == _DOMAIN)
    return replace(graph, layers=tuple(layers), outputs=outputs, lods={}).pruned()


def gram_of(found: Array) -> Array:
    """A sample gives rows of a layer's input, or their Gram matrices where those are smaller."""
    return found if found.shape[1] == found.shape[2] else found.swapaxes(1, 2) @ found


@op("Rows", domain=_DOMAIN, settings=("x",), types=lambda *_, **__: (FLOAT32,))
def _rows(x: Array, *, window: dict[str, Any]) -> Array:
    if window["kernel_shape"]:
        rows = _patches(x, window)
    else:
        flat = x.reshape(-1, x.shape[-1])
        rows = flat[_spread(len(flat), x.shape[-1])][None]
    return rows if rows.shape[1] < rows.shape[2] else rows.swapaxes(1, 2) @ rows


def _patches(x: Array, attributes: dict[str, Any]) -> Array:
    kernel: Shape = attributes["kernel_shape"]
    strides, dilations, pads = map(attributes.get, ("strides", "dilations", "pads"))
    axes = sliding(x.shape[2:], kernel, strides, dilations, pads, attributes.get("auto_pad", ""))
    counts = (len(x), *(axis.positions for axis in axes))
    chosen = _spread(math.prod(counts), x.shape[1] * math.prod(kernel))
    image, *positions = (at[:, None] for at in np.unravel_index(chosen, counts))
    taps = np.indices(kernel).reshape(len(kernel), -1)
    places = (
        at * a.stride + tap * a.dilation for a, at, tap in zip(axes, positions, taps, strict=True)
    )
    padded = np.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)])
    patches = np.moveaxis(padded, 1, -1)[image, *places].swapaxes(1, 2)
    groups = attributes.get("group", 1)
    return np.ascontiguousarray(patches.reshape(len(chosen), groups, -1).swapaxes(0, 1))


def _spread(count: int, width: int) -> Array:
    wanted = min(count, max(_MIN_ROWS, min(_MAX_ROWS, _MAX_VALUES // width)))
    return np.sort(np.random.default_rng(0).choice(count, wanted, replace=False))


def compensated_codes(quantizer: Quantizer, product: Product, gram: Array) -> Array:
    name = product.operands[1]
    grid = quantizer.grids[product.name][Access(product.name, name)]
    weights = read_whole(quantizer.graph.weights[name])
    parameters = (np.broadcast_to(x, weights.shape) for x in grid.over(Block.whole(weights.shape)))
    shape = product.matrices(weights).shape
    order = np.argsort(-np.einsum("gkk->k", gram), kind="stable")  # the strongest inputs first
    left, scales, zeros = (
        product.matrices(x).reshape(*shape[:2], -1).transpose(2, 0, 1)[order]
        for x in (weights, *parameters)
    )
    codes = _rounded_in_turn(left, scales, zeros, _spreading(gram, order), grid)
    matrices = codes[np.argsort(order)].transpose(1, 2, 0).reshape(shape)
    return np.ascontiguousarray(product.stored(matrices, weights.shape))


def _spreading(gram: Array, order: Array) -> Array:
    """Row k has the share of column k's error that each later column makes up for.

    These are the factor U of gram = U D U', which needs no inverse (Chee et al., 2023).
    """
    count, backwards = len(order), gram[:, order[::-1, None], order[::-1]]
    mean = np.einsum("gkk->g", gram) / count
    backwards[:, range(count), range(count)] += np.where(mean > 0, _DAMPING * mean, 1)[:, None]
    lower = np.linalg.cholesky(backwards)
    lower /= np.einsum("gkk->gk", lower)[:, None].copy()
    return np.ascontiguousarray(lower[:, ::-1, ::-1])


def _rounded_in_turn(
    weights: Array, scales: Array, zeros: Array, shares: Array, grid: Grid
) -> Array:
    """The arrays are by column, group and output."""
    low, high = grid.limits if grid.block_size else (-grid.limits[1], grid.limits[1])
    codes, errors = np.empty(weights.shape, np.int8), np.empty(weights.shape, FLOAT32)

    def owed(first: int, start: int, stop: int) -> Array:
        """To the columns from `start`, for the errors of those from `first` up to there."""
        taken = shares[:, first:start, start:stop].swapaxes(1, 2)
        return np.asarray(taken @ errors[first:start].swapaxes(0, 1)).swapaxes(0, 1)

    for start in range(0, len(weights), _PANEL):
        panel = weights[start : start + _PANEL] + owed(0, start, start + _PANEL)
        for k, column in enumerate(panel, start):
            wanted = column + owed(start, k, k + 1)[0]
            codes[k] = steps = (np.rint(wanted / scales[k]) + zeros[k]).clip(low, high)
            errors[k] = weights[k] - (steps - zeros[k]) * scales[k]
    return codes
