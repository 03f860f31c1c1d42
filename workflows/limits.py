"""Checks the options that bound a plan."""

from dask.utils import parse_bytes

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.passes.stages import MOST_BLOCKS


def checked_blocks(blocks: int | None) -> int | None:
    if blocks is not None and not 1 <= blocks <= MOST_BLOCKS:
        raise UserError(f"--blocks must be from 1 to {MOST_BLOCKS}, not {blocks}.")
    return blocks


def parse_size(size: int | str | None) -> int | None:
    if size is None:
        return None
    try:
        count = parse_bytes(size)
    except (OverflowError, ValueError):
        count = 0
    if count < 1:
        raise UserError(f"--memory-limit {size!r} is not a size such as 500MB or 2GiB.")
    return count
