"""How MNN 3.6, ncnn and ONNX Runtime 1.32 add up in fp16, on one thread."""

import math

from tensortap.ops.arithmetic.schemes import Arithmetic, Average, Chains, Product, Softmax, Winograd

_MNN_TILES = {3: (2, 4), 5: (2,)}  # by the taps
_MNN_CACHE_VALUES, _MNN_PACKED_ROWS, _MNN_PACKED_OUTPUTS = 32768, 12, 16
_NCNN_WIDE, _NCNN_NARROW = 128, 16


def _mnn(product: Product) -> Chains | Winograd:
    if product.is_depthwise:
        return Chains()
    if tile := _cheapest_tile(product):
        return Winograd(tile)
    limit = _MNN_CACHE_VALUES // (min(product.rows, _MNN_PACKED_ROWS) + _MNN_PACKED_OUTPUTS)
    is_split = product.inputs > limit and all(axis.is_pointwise for axis in product.window)
    return Chains(channels=0, bias_first=False, span=limit // 8 * 8 * is_split)


def _cheapest_tile(product: Product) -> int | None:
    """By MNN's own count of the work, against that of the direct sum."""
    inputs, outputs, rows, _, window = product
    taps = window[0].taps if window else 1

    def cost(tile: int) -> int:
        side = tile + taps - 1
        each = side**3 * inputs + side**2 * inputs * outputs + side * (side + tile) * tile * outputs
        return each * math.prod(math.ceil(axis.positions / tile) for axis in window)

    known = _MNN_TILES.get(taps, ()) if product.is_square(taps, stride=1) else ()
    tiles = [tile for tile in known if tile <= max(math.isqrt(rows), 2)]
    best = min(tiles, key=cost, default=None)
    return best if best and cost(best) <= rows * inputs * outputs * taps**2 else None


def _ncnn(product: Product) -> Chains | Winograd:
    fewer, more = sorted((product.inputs, product.outputs))
    if product.is_square(3, stride=1) and more >= _NCNN_NARROW:
        if more <= _NCNN_WIDE:
            return Winograd(6)
        return Winograd(4, "balanced") if fewer >= _NCNN_NARROW else Winograd(2)
    if product.rows == 1 and not product.window:
        return Chains(lanes=8)
    return Chains(channels=1 if product.inputs % 8 else 8)


def _ort(_: Product) -> Chains:
    return Chains(channels=0)


MNN = Arithmetic(
    "mnn", _mnn, Average(scaled="fused"), hard_swish="scale last", clamps=("inputs", "weights")
)
NCNN = Arithmetic(
    "ncnn", _ncnn, softmax=Softmax(Chains(lanes=8, folded=True)), hard_swish="fused gate"
)
ORT = Arithmetic("ort-arm", _ort, Average(), Softmax(), clamps=("weights",))
