"""Finds where statistics suddenly agree less than they did.

Rounding averages out of a mean and a deviation, and so does most of a fault: a wrong kernel often
moves them by under 1%. A device that truncates drifts further than that, but a little at each
layer. So no fixed limit tells the two apart, and rows are also held to those before them.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensortap.workflows.compare.measuring import Measurement


class _Drop(NamedTuple):
    """An SNR that is `depth_db` below the usual one, and at most `reach_db` above the limit."""

    depth_db: float
    reach_db: float

    def level(self, usual: float, limit: float) -> float:
        return min(usual - self.depth_db, limit + self.reach_db)


# What shows a fault, and in how many of the rows ahead.
_SIGNS = {_Drop(15, 10): 1, _Drop(18, 20): 1, _Drop(18, 22): 4}
# A fault begins with a row like the first, and goes on through rows like the second.
_ONSET, _DISTURBED = _Drop(12, 30), _Drop(8, 35)
_ROWS_BEHIND, _ROWS_AHEAD = 16, 12
# A gross fault that went on would show in the next rows. A faint one can hide for longer.
_ROWS_TO_RECOVER, _ROWS_TO_HIDE = 3, 8
_NEW_DB = 3
_FIRST_EXPECTED_DB = 40  # above the limit
_ENOUGH_TO_AVERAGE = 64


def with_drops(measurements: Sequence[Measurement], limit: float) -> list[Measurement]:
    """Fail the disturbed rows of each drop. The rows between them are no sign of recovery."""
    judged = list(measurements)
    rows = [at for at, found in enumerate(judged) if _averaged(found)]
    for at, disturbed in _drops([judged[row].snr_db for row in rows], limit):
        found = judged[rows[at]]
        judged[rows[at]] = replace(found, ok=False) if disturbed else replace(found, silent=True)
    return judged


def _averaged(found: Measurement) -> bool:
    size = math.prod(found.pair.reference.shape)
    return found.basis == "figures" and not found.silent and size >= _ENOUGH_TO_AVERAGE


def _drops(levels: Sequence[float], limit: float) -> Iterator[tuple[int, bool]]:
    """Each row inside a drop, and whether it is disturbed."""
    recent = deque([limit + _FIRST_EXPECTED_DB], _ROWS_BEHIND)
    at, worst = 0, math.inf
    while at < len(levels):
        usual = sorted(recent)[len(recent) // 4]
        disturbed = _DISTURBED.level(usual, limit)
        ahead = levels[at : at + _ROWS_AHEAD]
        ahead = ahead[: _recovery(ahead, 0, disturbed, _ROWS_TO_RECOVER)]
        # A branch that comes back from an earlier row brings that row's error, and no new one.
        new = min(ahead, default=math.inf) < worst - _NEW_DB
        if new and levels[at] < _ONSET.level(usual, limit) and _shows_fault(ahead, usual, limit):
            calm = _ROWS_TO_RECOVER if min(ahead) < limit else _ROWS_TO_HIDE
            end = _recovery(levels, at, disturbed, calm)
            yield from ((row, levels[row] < disturbed) for row in range(at, end))
            at = end
        else:
            recent.append(levels[at])
            at, worst = at + 1, min(worst, levels[at])


def _shows_fault(ahead: Sequence[float], usual: float, limit: float) -> bool:
    return any(
        sum(level < sign.level(usual, limit) for level in ahead) >= rows
        for sign, rows in _SIGNS.items()
    )


def _recovery(levels: Sequence[float], start: int, disturbed: float, calm: int) -> int:
    """The first row from which `calm` rows in turn, or all that are left, are undisturbed."""
    rows = range(start, len(levels))
    return next((at for at in rows if min(levels[at : at + calm]) >= disturbed), rows.stop)
