"""Attention and rotary embeddings.

Their inputs are {batch, heads, tokens, size}, or {batch, tokens, heads * size}.
"""

import math

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import copy, empty
from tensortap.ops.kernels.indexing import concat
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, broadcast, leading
from tensortap.ops.kernels.softmax import softmax
from tensortap.ops.tensors import Array, DType, TensorType


def _by_head(x: Array, heads: int) -> Array:
    if x.ndim == 4:
        return x
    if heads < 1:
        raise ValueError("an input with three axes needs a number of heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _attention_blocks(
    block: Block,
    q: TensorType,
    k: TensorType,
    v: TensorType,
    mask: TensorType | None = None,
    past_k: TensorType | None = None,
    past_v: TensorType | None = None,
    lengths: TensorType | None = None,
    **_: object,
) -> Needs | None:
    """Split over samples and, where heads have an axis, over those."""
    outer = q.ndim - 2
    if block.cuts_from(outer):
        return None
    shared = block
    if outer == 2:
        group, (start, stop) = q.shape[1] // k.shape[1], block.spans[1]
        first, end = start // group, math.ceil(stop / group)
        if end - first > 1 and (start % group or stop % group):
            return None
        shared = block.along(1, (first, end))
    cached = [None if x is None else leading(shared, x, outer) for x in (k, v, past_k, past_v)]
    masked = None
    if mask is not None and mask.ndim > 2:
        scores = TensorType((1,) * (4 - mask.ndim) + mask.shape, mask.dtype)
        masked = broadcast(leading(block, scores, outer), mask)
    counted = None if lengths is None else leading(block, lengths, 1)
    return leading(block, q, outer), *cached[:2], masked, *cached[2:], counted


@op("Attention", blocks=_attention_blocks)
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_k: Array | None = None,
    past_v: Array | None = None,
    lengths: Array | None = None,
    *,
    output_count: int = 1,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> tuple[Array, ...]:
    """The result, the keys and values with their past, and the scores at a chosen stage."""
    queries, k, v = _by_head(q, q_num_heads), _by_head(k, kv_num_heads), _by_head(v, kv_num_heads)
    batch, heads, tokens, size = queries.shape
    earlier = np.array(0) if lengths is None else lengths.reshape(-1, 1, 1, 1) - tokens
    if past_k is not None and past_v is not None:
        earlier = np.array(past_k.shape[2])
        k, v = concat(past_k, k, axis=2), concat(past_v, v, axis=2)
    (group, spare), keys = divmod(heads, k.shape[1]), k.shape[2]
    if spare or not k.shape[:3] == v.shape[:3] == (batch, k.shape[1], keys):
        raise ValueError(f"queries {queries.shape} do not fit keys {k.shape} and values {v.shape}")

    columns, positions = np.arange(keys), np.arange(tokens)[:, None] + earlier
    hidden = np.zeros(keys, bool) if lengths is None else columns >= earlier + tokens
    if is_causal or right_window_size >= 0:
        hidden = hidden | (columns > positions + (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        hidden = hidden | (columns < positions - left_window_size)
    bias, pairs = _bias(mask, hidden, keys, q.dtype), (batch, heads, tokens, keys)
    blind = np.broadcast_to(np.isneginf(bias).all(axis=-1), pairs[:3])
    bias = np.broadcast_to(bias, pairs)

    packed = (batch, tokens, heads * v.shape[3])
    out = empty(packed if q.ndim == 3 else (batch, heads, tokens, v.shape[3]), q.dtype)
    results, scores = _by_head(out, heads), empty(pairs if output_count > 3 else (), q.dtype)
    scaled = queries * (size**-0.5 if scale is None else scale)
    # A head at a time: the scores of all of them can be far larger than any tensor in the plan.
    for sample, head in np.ndindex(batch, heads):
        raw = scaled[sample, head] @ k[sample, head // group].T
        capped = softcap * np.tanh(raw / softcap) if softcap > 0 else raw
        biased = capped + bias[sample, head]
        weights = softmax(biased)
        weights[blind[sample, head]] = 0  # a query that may see no key gives 0, not NaN
        results[sample, head] = weights @ v[sample, head // group]
        if output_count > 3:
            scores[sample, head] = (raw, capped, biased, weights)[qk_matmul_output_mode]
    return (out, k, v, scores)[:output_count]


def _bias(mask: Array | None, hidden: Array, keys: int, dtype: DType) -> Array:
    """What is added to the scores. A mask that is too short hides the keys past its end."""
    bias: Array = np.where(hidden, dtype.type(-np.inf), dtype.type(0))
    if mask is None:
        return bias
    given = np.full((*mask.shape[:-1], keys), -np.inf, dtype)
    given[..., : mask.shape[-1]] = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    return np.asarray(bias + given)


def _rotary_blocks(
    block: Block,
    x: TensorType,
    cos: TensorType,
    sin: TensorType,
    positions: TensorType | None = None,
    **_: object,
) -> Needs | None:
    if block.cuts(-1):
        return None
    tokens = Block((block.spans[0], block.spans[-2]), (x.shape[0], x.shape[-2]))
    if positions is not None:
        return block, None, None, broadcast(tokens, positions)
    angles = broadcast(leading(tokens, cos, 2), cos)
    return block, angles, angles


@op("RotaryEmbedding", blocks=_rotary_blocks)
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    out = copy(x)
    source, target = _by_head(x, num_heads), _by_head(out, num_heads)
    cos, sin = ((table if positions is None else table[positions])[:, None] for table in (cos, sin))
    end = rotary_embedding_dim or source.shape[-1]
    real = slice(0, end, 2) if interleaved else slice(end // 2)
    imaginary = slice(1, end, 2) if interleaved else slice(end // 2, end)
    target[..., real] = cos * source[..., real] - sin * source[..., imaginary]
    target[..., imaginary] = sin * source[..., real] + cos * source[..., imaginary]
    return out
