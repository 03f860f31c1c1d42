"""Random operators. A node draws the same values on every run and every worker.

They run whole, so that the values do not depend on the blocks either.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs
from tensortap.ops.tensors import Array, TensorType


def _stream(seed: float | None, name: str) -> np.random.RandomState:
    """NumPy promises never to change this generator. A node without a seed uses its name."""
    if seed is not None and float(seed).is_integer():
        return np.random.RandomState(int(seed) % 2**32)
    return np.random.RandomState(zlib.crc32((name if seed is None else repr(seed)).encode()))


@op("RandomUniform")
@op("RandomUniformLike")
def uniform(
    like: Array | None = None,
    *,
    output_name: str,
    dtype: int = 0,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: Sequence[int] = (),
) -> Array:
    return _stream(seed, output_name).uniform(low, high, shape if like is None else like.shape)


@op("RandomNormal")
@op("RandomNormalLike")
def normal(
    like: Array | None = None,
    *,
    output_name: str,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: Sequence[int] = (),
) -> Array:
    return _stream(seed, output_name).normal(mean, scale, shape if like is None else like.shape)


@op("Bernoulli")
def bernoulli(x: Array, *, output_name: str, dtype: int = 0, seed: float | None = None) -> Array:
    return np.asarray(uniform(x, output_name=output_name, seed=seed) < x)


@op("Multinomial")
def multinomial(
    x: Array, *, output_name: str, dtype: int = 0, sample_size: int = 1, seed: float | None = None
) -> Array:
    """`x` has a row of unnormalised log-probabilities for each sample."""
    bounds = np.exp(x - x.max(axis=1, keepdims=True), dtype=np.float64).cumsum(axis=1)
    draws = _stream(seed, output_name).random_sample((len(x), sample_size)) * bounds[:, -1:]
    found = [row.searchsorted(drawn, "right") for row, drawn in zip(bounds, draws, strict=True)]
    return np.reshape(found, draws.shape)


def _dropout_blocks(
    block: Block,
    x: TensorType,
    ratio: Array | None = None,
    training: Array | None = None,
    **_: object,
) -> Needs | None:
    return None if training is not None and training.item() else (block,)


@op("Dropout", since=7, blocks=_dropout_blocks, settings=("ratio", "training"), outputs=2)
def dropout(
    x: Array,
    ratio: Array | None = None,
    training: Array | None = None,
    *,
    output_name: str,
    seed: int | None = None,
) -> tuple[Array, Array]:
    if training is None or not training.item():
        return x, np.broadcast_to(True, x.shape)
    dropped = 0.5 if ratio is None else ratio.item()
    kept = np.asarray(uniform(x, output_name=output_name, seed=seed) >= dropped)
    return np.asarray(x * kept / (1 - dropped)), kept
