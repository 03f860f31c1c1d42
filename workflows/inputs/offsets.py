"""Checks the LoD offsets among a model's inputs, and fills in those that were not given."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from tensortap.ops.kernels.sequence import check_offsets
from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError

_log = logging.getLogger(__name__)


def resolve_offsets(
    tensor: str, rows: int, levels: Sequence[str], given: Mapping[str, Array]
) -> dict[str, Array]:
    """The last level divides the tensor's rows, and each other level the sequences of the next."""
    resolved, count, divided = {}, rows, f"the {rows} rows of {tensor!r}"
    for name in reversed(levels):
        if name in given:
            resolved[name] = _checked(name, given[name], count, divided)
        else:
            resolved[name] = np.array([0, count], np.int64)
            _log.info(f"The offsets {name!r} were not given; {divided} are taken as one sequence.")
        count = resolved[name].size - 1
        divided = f"the {count} sequences of {name!r}"
    return resolved


def _checked(name: str, offsets: Array, count: int, divided: str) -> Array:
    try:
        check_offsets(offsets, count)
    except ValueError as error:
        hint = f"Offsets start at 0, never decrease, and end at {count}."
        if offsets.size and offsets.min() >= 0 and offsets.sum() == count:
            meant = _listed(np.cumulative_sum(offsets, include_initial=True))
            hint = f"They look like lengths; as offsets they are {meant}."
        raise UserError(
            f"{name!r} {_listed(offsets)} does not divide {divided}: {error}. {hint}"
        ) from None
    return offsets


def _listed(values: Array) -> str:
    """A long list keeps only its ends."""
    return np.array2string(values, 10**4, separator=", ", threshold=32, formatter={"int": str})
