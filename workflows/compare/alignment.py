"""Pairs the rows of two runs by their ops and shapes, where names cannot be trusted.

A fused op is first paired with the op that it begins with. Each pair then moves down the ops that
were folded into it, to the tensor that it really wrote. Branches may run in another order, so the
rows that one order-keeping pass leaves over get further passes.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError
from tensortap.workflows.compare.op_families import ARITHMETIC, CONVERSION, FOLDABLE, family
from tensortap.workflows.compare.statistics import RESOLUTION, as_row, gap
from tensortap.workflows.formats.side import Side

MAX_CELLS = 25_000_000
_MAX_PASSES = 16
_MAX_FOLDED = 8
# Statistics count as evidence unless another row's are this many times closer.
_CLOSER = 4
_NOISE = 1e-4
_FIT, _SAME_OP, _PER_DIGIT, _MAX_DIGITS, _FIXED = 20, 5, 10, 4, 1000


class _Rows:
    """One side's rows, with those that are spoken for."""

    def __init__(self, side: Side) -> None:
        self.side, entries = side, side.entries
        self.families = [family(entry.op) if entry.op else None for entry in entries]
        # Layouts move axes and add axes of length 1.
        self.shapes = [tuple(sorted(n for n in entry.shape if n != 1)) for entry in entries]
        self.statistics = np.array([as_row(entry.statistics) for entry in entries])
        self.free = np.ones(len(entries), bool)
        self._at_step = {e.live[0]: at for at, e in reversed(list(enumerate(entries))) if e.live}

    def chain(self, row: int) -> list[int]:
        """The row, and those that could be folded into it: readers if known, else the next rows."""
        rows = [row]
        while len(rows) < _MAX_FOLDED and self.families[row] != CONVERSION:
            entry = self.side.entries[rows[-1]]
            after = self._at_step.get(entry.live[1], -1) if entry.live else rows[-1] + 1
            if not rows[-1] < after < len(self.free) or self.families[after] not in FOLDABLE:
                break
            if self.shapes[after] != self.shapes[row]:
                break
            rows.append(after)
        return rows

    def outcomes(self, row: int) -> Array:
        """The statistics that a fused op which begins at this row could have."""
        rows = self.chain(row)
        if self.families[row] in ARITHMETIC:  # or a bias would pass for the sum that follows it
            rows[1:] = itertools.takewhile(lambda at: self.families[at] not in ARITHMETIC, rows[1:])
        return self.statistics[rows]

    def folded(self, row: int) -> tuple[list[int], int]:
        """The chain as far as it is free, and its last row that no other layer comes before."""
        rows, sure = [row], row
        for after in self.chain(row)[1:]:
            if not self.free[after]:
                break
            if sure == rows[-1] and self.free[sure + 1 : after].all():
                sure = after
            rows.append(after)
        return rows, sure

    def take_with_head(self, row: int, head: str | None) -> None:
        """Take a row, and the rows before it that an op of the family `head` has folded in."""
        self.free[row] = False
        if self.families[row] == head:
            return
        for start in range(row - 1, max(row - 4 * _MAX_FOLDED, 0) - 1, -1):
            if self.families[start] == head and row in (rows := self.chain(start)):
                self.free[rows[: rows.index(row)]] = False
                return


def align(reference: Side, other: Side, known: Mapping[int, int], near: float) -> dict[int, int]:
    """The `known` pairs of rows, and those that can be added. Statistics within `near` agree."""
    ours, theirs = _Rows(reference), _Rows(other)
    for row, partner in known.items():
        ours.take_with_head(row, theirs.families[partner])
        theirs.take_with_head(partner, ours.families[row])
    if not (ours.free.any() and theirs.free.any()):
        return dict(known)
    if ours.free.size * theirs.free.size > MAX_CELLS:
        raise UserError(
            f"{ours.free.size} rows are too many to align with {theirs.free.size} by their ops; "
            f"their product may be {MAX_CELLS:,}. Compare runs whose tensors have the same names."
        )
    heads = _pair_heads(ours, theirs, known, near)
    # Of two layers that feed one sum, only the later can have folded it in.
    fused = int(len(other.entries) <= len(reference.entries))
    latest_first = sorted(heads.items(), key=lambda pair: pair[fused], reverse=True)
    pairs = {**known, **dict(_written(ours, theirs, *head, near) for head in latest_first)}
    return pairs | dict(_changed_shapes(ours, theirs, pairs, near))


def _pair_heads(
    ours: _Rows, theirs: _Rows, known: Mapping[int, int], near: float
) -> dict[int, int]:
    """Rows whose statistics agree go first, so a moved branch cannot take another's partner."""
    scores, distances = _score(ours, theirs)
    best = np.minimum(distances.min(0), distances.min(1, keepdims=True))
    evident = distances <= np.minimum(_CLOSER * best + _NOISE, near)
    del best, distances
    heads: dict[int, int] = {}
    for wanted in (evident, scores > 0):
        for attempt in range(_MAX_PASSES):
            fixed = {} if attempt else {**known, **heads}
            found = [pair for pair in _path(scores, ours.free, theirs.free, fixed) if wanted[pair]]
            for row, partner in found:
                heads[row] = partner
                ours.free[row] = theirs.free[partner] = False
            if attempt and not found:
                break
    return heads


def _score(ours: _Rows, theirs: _Rows) -> tuple[Array, Array]:
    """For each two free rows: how well they fit, or 0, and how far apart their statistics are."""
    scores = np.zeros((ours.free.size, theirs.free.size), np.int16)
    distances = np.full(scores.shape, np.inf, np.float32)
    for row, partners in _candidates(ours, theirs):
        distances[row, partners] = _distance(ours.outcomes(row), theirs.statistics[partners]).min(0)
    ops = np.array([entry.op or "" for entry in ours.side.entries])
    unfoldable = np.array([kind not in FOLDABLE for kind in ours.families])
    for partner, rows in _candidates(theirs, ours):
        nearest = _distance(theirs.outcomes(partner), ours.statistics[rows]).min(0)
        nearest = distances[rows, partner] = np.minimum(distances[rows, partner], nearest)
        digits = -np.log10(nearest.clip(0.1 ** (_MAX_DIGITS + 1), 0.1)) - 1
        op = theirs.side.entries[partner].op
        # A row without an op is more likely to begin with a layer that cannot be folded.
        same = ops[rows] == op if op else unfoldable[rows]
        scores[rows, partner] = _FIT + _SAME_OP * same + np.rint(_PER_DIGIT * digits)
    return scores, distances


def _candidates(ours: _Rows, theirs: _Rows) -> Iterator[tuple[int, Array]]:
    """For each free row, the other side's free rows of its shape and family."""
    kinds = np.array([kind or "" for kind in theirs.families])
    by_shape = defaultdict[tuple[int, ...], list[int]](list)
    for partner in np.flatnonzero(theirs.free).tolist():
        by_shape[theirs.shapes[partner]].append(partner)
    alike = {shape: np.array(partners) for shape, partners in by_shape.items()}
    for row in np.flatnonzero(ours.free).tolist():
        if (partners := alike.get(ours.shapes[row])) is not None:
            kind = ours.families[row]
            yield row, partners[np.isin(kinds[partners], (kind, ""))] if kind else partners


def _distance(ours: Array, theirs: Array) -> Array:
    """The relative gap between each of our statistics and each of theirs."""
    error, scale = gap(ours[:, None], theirs[None])
    with np.errstate(all="ignore"):
        return np.asarray(((error - RESOLUTION).clip(0) / (scale + RESOLUTION)).clip(0, 1e9))


def _path(
    scores: Array, rows: Array, columns: Array, fixed: Mapping[int, int]
) -> list[tuple[int, int]]:
    """The new pairs of the best order-keeping alignment of the free rows around the `fixed` pairs.

    Among equals it ends early, as a log that was cut short does, and otherwise pairs late, since a
    bias comes before the sum that a device still shows.
    """
    gains = scores * rows[:, None] * columns
    gains[list(fixed), list(fixed.values())] = _FIXED
    at_rows, at_columns = np.flatnonzero(gains.any(1)), np.flatnonzero(gains.any(0))
    gains = gains[np.ix_(at_rows, at_columns)]
    totals = np.zeros((len(at_rows) + 1, len(at_columns) + 1), np.int32)
    for i, gain in enumerate(gains):
        totals[i + 1, 1:] = np.maximum.accumulate(np.maximum(totals[i, 1:], totals[i, :-1] + gain))
    i, j = divmod(int(totals.argmax()), totals.shape[1])
    path = []
    while totals[i, j]:
        if gains[i - 1, j - 1] and totals[i, j] == totals[i - 1, j - 1] + gains[i - 1, j - 1]:
            i, j = i - 1, j - 1
            path.append((int(at_rows[i]), int(at_columns[j])))
        elif totals[i, j] == totals[i - 1, j]:
            i -= 1
        else:
            j -= 1
    return [(row, partner) for row, partner in path if row not in fixed]


def _written(ours: _Rows, theirs: _Rows, row: int, partner: int, near: float) -> tuple[int, int]:
    """Move a pair down what was folded into it.

    Statistics decide only where the ops cannot. Or else a device that forgot an activation would be
    paired with the tensor before it, and pass.
    """
    (rows, our_end), (partners, their_end) = ours.folded(row), theirs.folded(partner)
    our_choices = [at for at in rows if at >= our_end or _ends_before(theirs, partner, ours, rows)]
    their_choices = [
        at for at in partners if at >= their_end or _ends_before(ours, row, theirs, partners)
    ]
    distances = _distance(ours.statistics[our_choices], theirs.statistics[their_choices])
    if (
        distances[our_choices.index(our_end), their_choices.index(their_end)]
        > near
        >= distances.min()
    ):
        i, j = divmod(int(distances.argmin()), len(their_choices))
        our_end, their_end = our_choices[i], their_choices[j]
    ours.free[rows[: rows.index(our_end) + 1]] = False
    theirs.free[partners[: partners.index(their_end) + 1]] = False
    return our_end, their_end


def _ends_before(log: _Rows, row: int, run: _Rows, chain: list[int]) -> bool:
    """Whether the log may have been cut short at this row, in the middle of the run's chain."""
    return log.side.open_ended and row == log.free.size - 1 and chain[-1] < run.free.size - 1


def _changed_shapes(
    ours: _Rows, theirs: _Rows, pairs: Mapping[int, int], near: float
) -> Iterator[tuple[int, int]]:
    """Where both runs go on with the same op and get different shapes, that is the fault."""
    for row, partner in ((row + 1, partner + 1) for row, partner in sorted(pairs.items())):
        if row < ours.free.size and partner < theirs.free.size:
            kind = ours.families[row]
            alike = kind not in (None, CONVERSION) and kind == theirs.families[partner]
            if alike and ours.free[row] and theirs.free[partner]:
                yield _written(ours, theirs, row, partner, near)
