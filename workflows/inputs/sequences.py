"""The inputs of a language model that follow from its tokens: the cache, the mask, the positions.

They are known by the names that optimum and onnxruntime-genai give them.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tensortap.ops.tensors import Array, Shape
from tensortap.pipeline.ir.graph import Input

_CACHE = re.compile(r"past(?!.*(encoder|cross)).*", re.I)  # that of an encoder is never empty
_MASK, _POSITIONS, _BRANCH = "attention_mask", "position_ids", "use_cache_branch"
_TOKENS = ("input_ids", "inputs_embeds")


def has_tokens(names: Iterable[str]) -> bool:
    """In any other model the names mean nothing: `past_values` may be a time series."""
    return any(name.endswith(_TOKENS) for name in names)


def is_cache(wanted: Input) -> bool:
    return bool(_CACHE.fullmatch(wanted.name)) and len(wanted.dims or ()) >= 3


def follows_tokens(name: str) -> bool:
    return name in (_POSITIONS, _BRANCH) or name.endswith(_MASK)


def implied_lengths(inputs: Sequence[Input], symbols: Mapping[str, int]) -> dict[str, int]:
    """An open cache is empty, or as long as the mask says. The mask covers it and the tokens."""
    named = {wanted.name: wanted.dims or () for wanted in inputs}
    if not has_tokens(named):
        return {}
    tokens = next((named[name][1] for name in _TOKENS if len(named.get(name, ())) > 1), None)
    cache = next((named[wanted.name][-2] for wanted in inputs if is_cache(wanted)), None)
    mask = named[_MASK][-1] if named.get(_MASK) else None
    new, held, total = (symbols.get(x) if isinstance(x, str) else x for x in (tokens, cache, mask))
    implied = {}
    if isinstance(cache, str) and held is None and cache != tokens:
        held = implied[cache] = 0 if total is None or new is None else max(total - new, 0)
    if isinstance(mask, str) and total is None and new is not None and held is not None:
        implied[mask] = held + new
    return implied


def derived(wanted: Input, shape: Shape, feeds: Mapping[Input, Array]) -> tuple[Array, str]:
    """The values of an input that `follows_tokens`, and words for them."""
    held = next((x.shape[-2] for other, x in feeds.items() if is_cache(other)), 0)
    if wanted.name == _BRANCH:
        return np.full(shape, held > 0, wanted.dtype), f"it is {held > 0}, as the cache says"
    if wanted.name != _POSITIONS or not shape:
        return np.ones(shape, wanted.dtype), "it is all ones, which hides no token"
    mask = next((x for other, x in feeds.items() if other.name == _MASK), None)
    if mask is not None and mask.shape == (*shape[:-1], held + shape[-1]) and not mask.all():
        places = np.maximum(np.cumsum(mask != 0, -1) - 1, 0)[..., held:]
        return places.astype(wanted.dtype), "it counts the tokens that the mask shows"
    places = np.broadcast_to(np.arange(held, held + shape[-1]), shape)
    return places.astype(wanted.dtype), f"it counts up from {held}"
