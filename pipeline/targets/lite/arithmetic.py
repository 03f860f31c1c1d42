"""How Paddle-Lite 2.12's fp16 kernels add up, on one thread."""

import math

from tensortap.ops.arithmetic.schemes import Arithmetic, Average, Chains, Product, Softmax, Winograd

_DIRECT = Chains(channels=0, bias_first=False)
_MATRIX_BY_VECTOR = Chains(bias_first=False, lanes=8)
_EIGHT_SUMS = Chains(lanes=8, folded=True)
_FEW_CHANNELS, _LARGE_IMAGE = 8, 256


def _on_arm(product: Product) -> Chains | Winograd:
    inputs, outputs, rows, _, window = product
    if product.is_depthwise:
        return Chains()
    if product.is_square(3, stride=1):
        is_narrow = min(inputs, outputs) <= _FEW_CHANNELS
        return _DIRECT if is_narrow else Winograd(4 if rows >= _LARGE_IMAGE else 2)
    pixels = math.prod(axis.length for axis in window)
    if product.is_square(3, stride=2) and inputs * outputs < 4 * pixels:
        return _DIRECT
    return _MATRIX_BY_VECTOR if rows == 1 else Chains(bias_first=bool(window))


def _on_opencl(product: Product) -> Chains:
    return Chains(channels=4) if product.window else Chains(bias_first=False, lanes=4)


ON_ARM = Arithmetic(
    "arm",
    _on_arm,
    Average(_EIGHT_SUMS, scaled="before", paired=16),
    Softmax(_EIGHT_SUMS, estimated_from=8),
    "scale first",
)
ON_OPENCL = Arithmetic("opencl", _on_opencl, softmax=Softmax(Chains()))
