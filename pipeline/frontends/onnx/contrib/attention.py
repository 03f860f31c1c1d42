"""ONNX Runtime's attention operators. Inside, tensors are {batch, heads, tokens, size}."""

import math
from collections.abc import Sequence

import numpy as np

from tensortap.pipeline.frontends.onnx.contrib.builder import (
    END,
    Builder,
    Result,
    translates,
    unsupported,
)


@translates("Attention")
def attention(
    b: Builder,
    x: str,
    weights: str,
    bias: str = "",
    mask: str = "",
    past: str = "",
    score_bias: str = "",
    past_length: str = "",
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Result:
    unsupported(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    if qkv_hidden_sizes and len(qkv_hidden_sizes) != 3:
        raise ValueError("qkv_hidden_sizes does not have three values")
    third = b.emit("Div", b.lengths(weights, 1), [3])
    sizes = [b.constant([size], np.int64) for size in qkv_hidden_sizes[:2]] or [third, third]
    parts = _three_parts(b, b.plus(b.emit("MatMul", x, weights), bias), *sizes)
    q, k, v = (_by_head(b, part, num_heads) for part in parts)
    if past:
        k, v = (
            _appended(b, b.emit("Gather", past, b.index(at)), new) for at, new in enumerate((k, v))
        )
    scores = b.plus(_scores(b, q, k, scale, x), score_bias)
    scores = _masked(b, scores, mask, mask_filter_value, unidirectional, x)
    present = b.wants(1) and b.emit("Concat", *(b.over("Unsqueeze", t, 0) for t in (k, v)), axis=0)
    return _merged(b, b.emit("MatMul", b.emit("Softmax", scores, axis=-1), v)), present or None


@translates("MultiHeadAttention")
def multi_head_attention(
    b: Builder,
    query: str,
    key: str = "",
    value: str = "",
    bias: str = "",
    mask: str = "",
    score_bias: str = "",
    past_key: str = "",
    past_value: str = "",
    past_length: str = "",
    beams: str = "",
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Result:
    unsupported(**{"packed inputs": not value, "a shared cache": past_length or beams})
    size = b.lengths(query, 2)
    biases = _three_parts(b, bias, size, size) if bias else [""] * 3
    q, k, v = _by_head(b, b.plus(query, biases[0]), num_heads), key, value
    if b.rank(key, 3) == 3:  # or else they are a cache, with their biases added
        k, v = (
            _by_head(b, b.plus(*pair), num_heads) for pair in zip((k, v), biases[1:], strict=True)
        )
    k, v = _appended(b, past_key, k), _appended(b, past_value, v)
    scores = b.plus(_scores(b, q, k, scale, query), score_bias)
    scores = _masked(b, scores, mask, mask_filter_value, unidirectional, query)
    return _merged(b, b.emit("MatMul", b.emit("Softmax", scores, axis=-1), v)), k, v, scores


@translates("GroupQueryAttention")
def group_query_attention(
    b: Builder,
    query: str,
    key: str,
    value: str,
    past_key: str,
    past_value: str,
    last_places: str,
    total_length: str,
    cos: str = "",
    sin: str = "",
    positions: str = "",
    score_bias: str = "",
    sinks: str = "",
    *others: str,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    **_: object,  # those of the inputs that are refused
) -> Result:
    unsupported(qk_output=qk_output, sliding_window_cache=sliding_window_cache)
    unsupported(**{"a quantized cache, norms or query lengths": any(others)})
    if min(num_heads, kv_num_heads) < 1 or num_heads % kv_num_heads:
        raise ValueError(f"num_heads={num_heads} is no multiple of kv_num_heads={kv_num_heads}")
    if key:
        q, k, v = (
            _by_head(b, query, num_heads),
            *(_by_head(b, x, kv_num_heads) for x in (key, value)),
        )
    else:
        packed = _by_head(b, query, num_heads + 2 * kv_num_heads)
        ends = 0, num_heads, num_heads + kv_num_heads, END
        q, k, v = (b.part(packed, 1, *ends[at : at + 2]) for at in range(3))
    tokens, total = b.lengths(query, 1), b.reshaped(b.cast(total_length, np.int64), [1])
    lengths = b.reshaped(b.plus(b.cast(last_places, np.int64), b.index(1)), [-1, 1])
    # A first prompt starts at 0 in every sample, however much of it is padding.
    starts = b.emit(
        "Where", b.emit("Equal", total, tokens), b.index(0), b.emit("Sub", lengths, tokens)
    )
    places = b.plus(starts, b.counting(tokens))
    if do_rotary:
        q, k = (_rotated(b, x, cos, sin, positions or places, rotary_interleaved) for x in (q, k))
    held = b.lengths(past_key, 2) if past_key else b.constant([0], np.int64)
    room = b.emit("Where", b.emit("Less", total, held), held, total)
    columns = b.counting(room)
    k, v = (
        _cached(b, *pair, columns, starts, held, query) for pair in ((past_key, k), (past_value, v))
    )
    grouped = b.reshaped(q, [0, kv_num_heads, -1, 0])
    scores = b.reshaped(_scores(b, grouped, k, scale, query), [0, num_heads, -1, 0])
    if softcap:
        cap = b.like(softcap, query)
        scores = b.emit("Mul", b.emit("Tanh", b.emit("Div", scores, cap)), cap)
    if score_bias:
        scores = b.plus(
            scores,
            b.emit(
                "Pad", score_bias, b.join([0] * 7, b.emit("Sub", room, b.lengths(score_bias, 3)))
            ),
        )
    back = b.emit("Sub", b.reshaped(places, [0, 1, -1, 1]), columns)
    hidden = b.emit("Less", back, b.index(0))
    if not causal:
        hidden = b.emit("Not", b.emit("Less", columns, b.reshaped(lengths, [-1, 1, 1, 1])))
    if local_window_size >= 0:
        hidden = b.emit("Or", hidden, b.emit("Greater", back, b.index(local_window_size - 1)))
    scores = b.emit("Where", hidden, b.like(-math.inf, query), scores)
    if has_sinks := sinks or smooth_softmax == 1:
        sink = b.reshaped(sinks, [-1, 1, 1]) if sinks else b.like(0, query)
        sink = b.emit("Expand", sink, b.join(b.lengths(scores, 0, 3), [1]))
        scores = b.emit("Concat", scores, sink, axis=3)
    shares = b.emit("Softmax", scores, axis=-1)
    shares = b.reshaped(b.part(shares, 3, 0, -1) if has_sinks else shares, [0, kv_num_heads, -1, 0])
    return _merged(b, b.reshaped(b.emit("MatMul", shares, v), [0, num_heads, -1, 0])), k, v


@translates("RotaryEmbedding")
def rotary_embedding(
    b: Builder,
    x: str,
    positions: str,
    cos: str,
    sin: str,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # which ONNX Runtime reads and never uses
) -> Result:
    if rotary_embedding_dim and not num_heads:
        raise ValueError("rotary_embedding_dim is given without num_heads")
    is_flat = b.rank(x, 3) == 3
    if is_flat:
        size = b.emit("Mul", b.lengths(cos, 1), [2])
        shape = b.join([0, 0], [num_heads, -1] if rotary_embedding_dim else b.join([-1], size))
        x = b.emit("Transpose", b.emit("Reshape", x, shape), perm=(0, 2, 1, 3))
    if b.rank(positions, 2) < 2:  # the first token's alone
        positions = b.reshaped(b.plus(positions, b.counting(b.lengths(x, 2))), [1, -1])
    turned = _rotated(b, x, cos, sin, positions, interleaved, rotary_embedding_dim)
    return _merged(b, turned) if is_flat else turned


@translates("RelativePositionBias")
def relative_position_bias(
    b: Builder, table: str, queries: str, keys: str, *, max_distance: int, is_bidirectional: int = 0
) -> Result:
    """T5's buckets. The table is declared as buckets by heads, and stored as heads by buckets."""
    buckets, heads = b.weight(table).type.shape
    count = buckets // 2 if is_bidirectional else buckets
    if not 0 < (exact := count // 2) < max_distance <= 1 << 20:
        raise ValueError(f"max_distance={max_distance} does not suit {buckets} buckets")
    offsets = np.arange(-max_distance, max_distance + 1)
    distances = np.abs(offsets) if is_bidirectional else np.maximum(-offsets, 0)
    logs = np.log(np.maximum(distances, 1) / np.float32(exact), dtype=np.float32)
    far = exact + (logs / np.float32(math.log(max_distance / exact)) * (count - exact)).astype(int)
    chosen = np.where(distances < exact, distances, np.minimum(far, count - 1))
    chosen += count * (offsets > 0) * bool(is_bidirectional)
    ahead = b.emit("Sub", b.counting(keys), b.reshaped(b.counting(queries), [-1, 1]))
    ends = (b.constant(end, np.float32) for end in (0, 2 * max_distance))
    places = b.emit("Clip", b.cast(b.plus(ahead, b.index(max_distance)), np.float32), *ends)
    places = b.emit("Gather", b.constant(chosen, np.int64), b.cast(places, np.int64))
    return b.emit("Gather", b.reshaped(table, [1, heads, buckets]), places, axis=2)


def _three_parts(b: Builder, x: str, first: str, second: str) -> list[str]:
    ends: list[int | str] = [0, first, b.plus(first, second), END]
    return [b.part(x, -1, ends[at], ends[at + 1]) for at in range(3)]


def _by_head(b: Builder, x: str, heads: int) -> str:
    if heads < 1:
        raise ValueError(f"it has {heads} heads")
    return b.emit("Transpose", b.reshaped(x, [0, 0, heads, -1]), perm=(0, 2, 1, 3))


def _merged(b: Builder, x: str) -> str:
    return b.reshaped(b.emit("Transpose", x, perm=(0, 2, 1, 3)), [0, 0, -1])


def _appended(b: Builder, past: str, new: str) -> str:
    return b.emit("Concat", past, new, axis=2) if past else new


def _cached(
    b: Builder, past: str, new: str, columns: str, starts: str, held: str, like: str
) -> str:
    """Each sample's new tokens follow its own past, and zeros follow them."""
    into_new = b.reshaped(b.emit("Sub", columns, starts), [0, 1, -1, 1])
    is_used = b.emit("Less", into_new, b.lengths(new, 2))
    is_past = b.emit("Less", into_new, b.index(0))
    places = b.emit("Where", is_past, b.reshaped(columns, [-1, 1]), b.plus(into_new, held))
    places = b.emit("Where", is_used, places, b.index(0))
    places = b.emit("Expand", places, b.join(b.lengths(new, 0, 2), [1], b.lengths(new, 3)))
    values = b.emit("GatherElements", _appended(b, past, new), places, axis=2)
    return b.emit("Where", is_used, values, b.like(0, like))


def _scores(b: Builder, q: str, k: str, scale: float, like: str) -> str:
    """The queries are scaled first, which keeps the sums small in half precision."""
    if scale:
        q = b.emit("Mul", q, b.like(scale, like))
    else:
        q = b.emit("Div", q, b.emit("Sqrt", b.cast(b.lengths(q, 3), b.dtype(like))))
    return b.emit("MatMul", q, b.emit("Transpose", k, perm=(0, 1, 3, 2)))


def _masked(b: Builder, scores: str, mask: str, filtered: float, is_causal: int, like: str) -> str:
    """A mask has a flag for each key or each pair, or each sample's end and perhaps its start."""
    keys, batch = b.lengths(scores, 3), b.lengths(scores, 0)
    columns = b.counting(keys)
    if mask:
        unsupported(**{"a mask of four axes": b.rank(mask) > 3})
        flags = b.cast(mask, np.int64)
        if b.rank(mask) == 1:
            rows = b.reshaped(flags, [-1], batch, [1, 1, 1])
            rows = b.emit("Concat", rows, b.emit("Sub", rows, rows), axis=0)
            ends, starts = (b.emit("Gather", rows, b.index(at)) for at in range(2))
            shown = b.emit(
                "And", b.emit("Less", columns, ends), b.emit("Not", b.emit("Less", columns, starts))
            )
        else:
            shown = b.emit(
                "Greater", b.reshaped(flags, [0, 1, -1], b.lengths(mask, -1)), b.index(0)
            )
        scores = b.plus(scores, b.emit("Where", shown, b.like(0, like), b.like(filtered, like)))
    if is_causal:
        queries = b.lengths(scores, 2)
        places = b.reshaped(b.plus(b.counting(queries), b.emit("Sub", keys, queries)), [-1, 1])
        scores = b.emit(
            "Where", b.emit("Greater", columns, places), b.like(-math.inf, like), scores
        )
    return scores


def _rotated(
    b: Builder, x: str, cos: str, sin: str, positions: str, interleaved: int, width: int = 0
) -> str:
    """The first `width` values of each head, by default as many as the tables serve."""
    half = b.constant([width // 2], np.int64) if width else b.lengths(cos, 1)
    end = b.plus(half, half)
    tables = (b.part(b.emit("Gather", table, positions), 2, 0, half) for table in (cos, sin))
    cos, sin = (b.over("Unsqueeze", table, 1) for table in tables)
    if interleaved:
        real, imaginary = b.part(x, 3, 0, end, 2), b.part(x, 3, 1, end, 2)
    else:
        real, imaginary = b.part(x, 3, 0, half), b.part(x, 3, half, end)
    parts = [
        b.emit("Sub", b.emit("Mul", real, cos), b.emit("Mul", imaginary, sin)),
        b.emit("Add", b.emit("Mul", real, sin), b.emit("Mul", imaginary, cos)),
    ]
    if interleaved:
        pairs = b.emit("Concat", *(b.over("Unsqueeze", part, 4) for part in parts), axis=4)
        parts = [b.reshaped(pairs, [0, 0, 0, -1])]
    return b.emit("Concat", *parts, b.part(x, 3, end, END), axis=3)
