"""The short-time Fourier transform, with which speech models begin."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensortap.ops.blocks import Block
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, leading
from tensortap.ops.tensors import Array, TensorType


def _frame_blocks(
    block: Block, signal: TensorType, step: Array, *_: object, **__: object
) -> Needs | None:
    if block.cuts_from(2):
        return None
    (first, stop), hop = block.spans[1], step.item()
    end = signal.shape[1] - (block.extent[1] - stop) * hop
    return (leading(block, signal, 1).along(1, (first * hop, end)),)


@op("STFT", blocks=_frame_blocks, settings=("step", "length"))
def stft(
    signal: Array,
    step: Array,
    window: Array | None = None,
    length: Array | None = None,
    *,
    onesided: int = 1,
) -> Array:
    """A complex number is a pair on the last axis."""
    parts = np.atleast_3d(signal)
    samples: Array = parts[..., 0] + 1j * parts[..., 1] if parts.shape[2] == 2 else parts[..., 0]
    size = samples.shape[1] if window is None else window.size
    frames = sliding_window_view(samples, size if length is None else length.item(), axis=1)
    frames = frames[:, :: step.item()] * (1 if window is None else window)
    spectra = np.fft.rfft(frames) if onesided else np.fft.fft(frames)
    return np.stack([spectra.real, spectra.imag], axis=-1, dtype=signal.dtype)
