"""Checks the user's inputs against the model's, and fills in those that were not given."""

import logging
import shlex
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tensortap.ops.tensors import Array, Shape, is_float
from tensortap.pipeline.errors import UserError, did_you_mean, dims, listing
from tensortap.pipeline.ir.graph import Graph, Input
from tensortap.pipeline.ir.lods import levels_among, offsets_of
from tensortap.workflows.formats.raw import RawBytes
from tensortap.workflows.inputs import sequences
from tensortap.workflows.inputs.offsets import resolve_offsets
from tensortap.workflows.options.groups import Filling
from tensortap.workflows.text import counted

_log = logging.getLogger(__name__)
_LAYOUT_HINTS = {
    (0, 3, 1, 2): "It looks like NHWC, and the model takes NCHW",
    (0, 2, 3, 1): "It looks like NCHW, and the model takes NHWC",
}


def without_results(graph: Graph, given: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
    """A file of test data often holds the model's results beside its inputs."""
    if given.keys() <= {wanted.name for wanted in graph.inputs}:
        return dict(given)
    computed = [name for layer in graph.layers for name in (*layer.outputs, *layer.members)]
    results = given.keys() & {*computed, *offsets_of(graph, computed)}
    if not results or any(wanted.name not in given for wanted in graph.inputs):
        return dict(given)
    _log.info(f"The model computes {listing(sorted(results))}, so the given values are not used.")
    return {name: value for name, value in given.items() if name not in results}


def resolve_feeds(
    declared: Sequence[Input], given: Mapping[str, ArrayLike], filling: Filling
) -> dict[str, Array]:
    """An array for each of the model's inputs, in the model's order."""
    shapes, seed = filling.shapes or {}, filling.seed
    inputs = {wanted.name: wanted for wanted in declared}
    _check_names([*given, *shapes], inputs)
    raw = {name: value for name, value in given.items() if isinstance(value, RawBytes)}
    typed = (name for name in given if name not in raw)
    arrays = {name: _converted(inputs[name], _array(name, given[name])) for name in typed}
    known = {name: tuple(shape) for name, shape in shapes.items()}
    for name, array in arrays.items():
        if known.setdefault(name, array.shape) != array.shape:
            resizing = " An image is resized with --size HxW." if array.ndim == 4 else ""
            raise UserError(
                f"The input {name!r} has the shape {dims(array.shape)}, "
                f"but --shape says {dims(known[name])}. Leave out --shape.{resizing}"
            )
    symbols = _symbols(inputs, known, filling.dims or {})
    random = np.random.default_rng(seed) if filling.fill == "random" else None
    lods = {name: levels_among(name, inputs) for name in inputs}
    offsets = {name for levels in lods.values() for name in levels}
    for name in offsets.intersection(raw):  # of any length, and needed before their tensors
        arrays[name] = raw[name].as_input(inputs[name], (raw[name].size // 8,))
    empty, following = list[str](), dict[Input, Shape]()
    has_tokens = sequences.has_tokens(inputs)
    for name, wanted in inputs.items():
        if name not in arrays and name not in offsets:
            batch = _rows_divided(lods[name], arrays)
            shape = known[name] if name in known else _default_shape(wanted, symbols, batch)
            if name in raw:
                arrays[name] = raw[name].as_input(wanted, shape)
            elif has_tokens and sequences.follows_tokens(name) and not lods[name]:
                following[wanted] = shape
            elif has_tokens and sequences.is_cache(wanted) and not shape[-2]:
                arrays[name] = np.empty(shape, wanted.dtype)
                empty.append(name)
            else:
                arrays[name] = _filled(wanted, shape, random)
                filler = "ones" if random is None else f"random values (seed {seed})"
                _log.info(
                    f"The input {name!r} {dims(shape)} was not given; it is filled with {filler}."
                )
        if lods[name]:
            arrays |= resolve_offsets(name, len(np.atleast_1d(arrays[name])), lods[name], arrays)
    if empty:
        _log.info(f"The cache was not given, and is empty: {counted(len(empty), 'input')}.")
    for wanted, shape in following.items():
        values, how = sequences.derived(wanted, shape, {inputs[n]: x for n, x in arrays.items()})
        arrays[wanted.name] = values
        _log.info(f"The input {wanted.name!r} {dims(shape)} was not given; {how}.")
    return {name: arrays[name] for name in inputs}


def stand_ins(feeds: Mapping[str, Array], given: Container[str]) -> list[str]:
    """The inputs whose values were made up."""
    filled = (name for name, values in feeds.items() if name not in given and values.size)
    has_tokens = sequences.has_tokens(feeds)
    return [name for name in filled if not (has_tokens and sequences.follows_tokens(name))]


def _symbols(
    inputs: Mapping[str, Input], shapes: Mapping[str, Shape], chosen: Mapping[str, int]
) -> dict[str, int]:
    """The length of each symbolic dimension that the flags or the inputs settle."""
    named = dict.fromkeys(d for x in inputs.values() for d in x.dims or () if isinstance(d, str))
    for name in chosen.keys() - named.keys():
        known = f"They have {listing(named)}." if named else "They have none; use --shape."
        raise UserError(f"No input has a dimension {name!r}.{did_you_mean(name, named)} {known}")
    symbols = dict(chosen)
    for name, shape in shapes.items():
        _check_shape(inputs[name], shape)
        for dim, length in zip(inputs[name].dims or (), shape, strict=False):
            if isinstance(dim, str):
                if chosen.get(dim, length) != length:
                    raise UserError(
                        f"The input {name!r} has the shape {dims(shape)}, "
                        f"but --dim says that {dim} is {chosen[dim]}. Leave out --dim."
                    )
                symbols[dim] = length
    return symbols | sequences.implied_lengths(list(inputs.values()), symbols)


def _check_names(names: Iterable[str], inputs: Mapping[str, Input]) -> None:
    for name in names:
        if name not in inputs:
            raise UserError(
                f"The model has no input {name!r}; its inputs are {listing(inputs)}."
                + did_you_mean(name, inputs)
            )


def _array(name: str, value: ArrayLike) -> Array:
    try:
        return np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"The input {name!r} is not an array of numbers: {error}") from None


def _rows_divided(levels: Sequence[str], arrays: Mapping[str, Array]) -> int:
    """The rows that a tensor's offsets imply, or 1 where it has none."""
    return int(arrays[levels[-1]].max(initial=0)) if levels and levels[-1] in arrays else 1


def _converted(wanted: Input, array: Array) -> Array:
    """Convert among floats, or among integers and flags, where every value stays in range."""
    if array.dtype.newbyteorder("=") == wanted.dtype:
        return array.astype(wanted.dtype, copy=False)
    problem = f"The input {wanted.name!r} is {array.dtype}, but the model takes {wanted.dtype}"
    floats = is_float(array.dtype) and is_float(wanted.dtype)
    if not (floats or (array.dtype.kind in "biu" and wanted.dtype.kind in "biu")):
        raise UserError(f"{problem}. Preprocess it as the model expects, and save it in that type.")
    with np.errstate(over="ignore"):
        converted = array.astype(wanted.dtype)
    kept = np.isfinite(converted) == np.isfinite(array) if floats else converted == array
    if not kept.all():
        raise UserError(f"{problem}, which cannot hold its value {array[~kept].flat[0]}.")
    _log.info(f"{problem}; it was converted.")
    return converted


def _fits(wanted: Input, shape: Shape) -> bool:
    return wanted.dims is None or (
        len(wanted.dims) == len(shape)
        and all(n == dim for dim, n in zip(wanted.dims, shape, strict=True) if isinstance(dim, int))
    )


def _check_shape(wanted: Input, shape: Shape) -> None:
    if min(shape, default=0) < 0:
        raise UserError(f"The shape {dims(shape)} of {wanted.name!r} has a negative length.")
    if _fits(wanted, shape):
        return
    raise UserError(
        f"The input {wanted.name!r} has the shape {dims(shape)}, "
        f"but the model takes {_declared_dims(wanted)}.{_shape_hint(wanted, shape)}"
    )


def _shape_hint(wanted: Input, shape: Shape) -> str:
    if _fits(wanted, (1, *shape)):
        return " It lacks the leading batch axis."
    batched, first = ((1, *shape), "add a batch axis and ") if len(shape) == 3 else (shape, "")
    for order, likeness in _LAYOUT_HINTS.items():
        if len(batched) == len(order) and _fits(wanted, tuple(batched[axis] for axis in order)):
            return f" {likeness}: {first}transpose it by {order}."
    return ""


def _default_shape(wanted: Input, symbols: Mapping[str, int], batch: int) -> Shape:
    """Open dimensions follow the inputs that share their symbol; an open first one is `batch`."""
    lengths = [symbols.get(dim) if isinstance(dim, str) else dim for dim in wanted.dims or ()]
    if lengths and lengths[0] is None:
        lengths[0] = batch
    if wanted.dims is not None and None not in lengths:
        return tuple(length for length in lengths if length is not None)
    typed = ",".join("N" if length is None else str(length) for length in lengths) or "N,N"
    unset = (d for d, n in zip(wanted.dims or (), lengths, strict=True) if d and n is None)
    by_name = "".join(f" --dim {shlex.quote(f'{dim}=N')}" for dim in dict.fromkeys(unset))
    raise UserError(
        f"The input {wanted.name!r} has open dimensions: {_declared_dims(wanted)}. Give the input "
        "with -i in a file that holds its shape, "
        f"or set each N in --shape {shlex.quote(f'{wanted.name}={typed}')}"
        + (by_name and f"\nFor every input at once:{by_name}")
    )


def _declared_dims(wanted: Input) -> str:
    if wanted.dims is None:
        return "any rank"
    return dims(dim if isinstance(dim, int) else "?" for dim in wanted.dims)


def _filled(wanted: Input, shape: Shape, random: np.random.Generator | None) -> Array:
    """Random floats lie in [0, 1). Random integers are 0 or 1, so that they are valid indices."""
    try:
        if random is None:
            return np.ones(shape, wanted.dtype)
        if is_float(wanted.dtype):
            return random.random(shape, np.float32).astype(wanted.dtype, copy=False)
        return random.integers(2, size=shape, dtype=np.uint8).astype(wanted.dtype)
    except (MemoryError, ValueError):
        raise UserError(
            f"The input {wanted.name!r} {dims(shape)} does not fit in memory."
        ) from None
