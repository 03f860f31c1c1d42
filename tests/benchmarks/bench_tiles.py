"""Tiled Transpose and Rotate, against NumPy's own copy of the same view. One thread each."""

import numpy as np

from tensortap.ops.vision.geometry import rotate, transpose
from tests.benchmarks.harness import interleaved, print_table


def compared(name, view, tiled):
    seconds = interleaved({"numpy": lambda: np.ascontiguousarray(view), "tiled": tiled})
    gain = seconds["numpy"] / seconds["tiled"]
    return [name, *(f"{s:.3f}" for s in seconds.values()), f"{gain:.1f}"]


def main(side=8192):
    random = np.random.default_rng(0)
    x = random.random((side, side), np.float32)
    image = random.integers(256, size=(side, side, 3), dtype=np.uint8)
    size = f"{side}x{side}"
    rows = [
        compared(f"Transpose, {size} float32", x.T, lambda: transpose(x)),
        compared(f"Rotate, {size} float32", np.rot90(x), lambda: rotate(x, angle=270)),
        compared(f"Rotate, {size}x3 uint8", np.rot90(image), lambda: rotate(image, angle=270)),
    ]
    print_table(["Workload", "NumPy (s)", "tensortap (s)", "NumPy / tensortap"], rows)
