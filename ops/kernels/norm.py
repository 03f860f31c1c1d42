"""Normalisation."""

import math

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.compiled import compiled, readonly
from tensortap.ops.registry import Attributes, op
from tensortap.ops.rules import Needs, channels
from tensortap.ops.tensors import Array, TensorType


def _per_channel(block: Block, x: TensorType, *vectors: TensorType, **_: object) -> Needs | None:
    return (block, *(channels(block, vector) for vector in vectors)) if x.ndim > 1 else None


def _for_inference(given: Attributes) -> bool:
    return bool(given.get("spatial", 1) and not given.get("training_mode"))


@op("BatchNormalization", since=7, blocks=_per_channel, when=_for_inference)
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Array:
    planes = readonly(x).reshape(len(x), math.prod(x.shape[1:2]), math.prod(x.shape[2:]))
    terms = np.stack([mean, scale / np.sqrt(variance + epsilon), bias], axis=1, dtype=x.dtype)
    if terms.shape != (planes.shape[1], 3):
        raise ValueError(f"{planes.shape[1]} channels do not fit parameters of shape {mean.shape}")
    out = empty(planes.shape, x.dtype)
    _normalise(planes, terms, out)
    return out.reshape(x.shape)


@compiled
def _normalise(planes: Array, terms: Array, out: Array) -> None:
    for sample in range(planes.shape[0]):
        for channel in range(planes.shape[1]):
            mean, gain, bias = terms[channel]
            for i in range(planes.shape[2]):
                out[sample, channel, i] = (planes[sample, channel, i] - mean) * gain + bias
