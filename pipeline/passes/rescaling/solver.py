"""Integer unknowns under linear equations, with a cost for each bound that they pass."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

K = TypeVar("K", bound=Hashable)

_MAX_NODES = 1000  # of branch and bound. Unlike a time limit, this gives the same result anywhere


class Bound(NamedTuple, Generic[K]):
    """Each unit by which the sum of the terms is above `limit` costs `cost`."""

    terms: Mapping[K, int]
    limit: float
    cost: int

    def excess(self, values: Mapping[K, int]) -> float:
        return sum(values[key] * factor for key, factor in self.terms.items()) - self.limit


def minimise(
    equations: Sequence[Mapping[K, int]], bounds: Sequence[Bound[K]], largest: int
) -> dict[K, int]:
    """Each equation's terms add up to zero, so all zeros is a solution to start from."""
    import highspy  # few commands need it

    rows = [*equations, *(bound.terms for bound in bounds)]
    keys = list(dict.fromkeys(key for terms in rows for key in terms))
    columns = {key: at for at, key in enumerate(keys)}
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.silent()
    solver.setOptionValue("mip_rel_gap", 0.0)  # what cannot be fixed would hide all other costs
    solver.setOptionValue("mip_max_nodes", _MAX_NODES)
    for _ in keys:
        solver.addIntegral(-largest, largest)

    def add_row(terms: Mapping[int, int], lower: float, upper: float) -> None:
        indices, factors = np.array([*terms], np.int32), np.array([*terms.values()], np.float64)
        solver.addRow(lower, upper, len(terms), indices, factors)

    for equation in equations:
        add_row({columns[key]: factor for key, factor in equation.items()}, 0, 0)
    for terms, limit, cost in bounds:
        excess = solver.addVariable(obj=cost).index
        row = {columns[key]: factor for key, factor in terms.items()}
        add_row({**row, excess: -1}, -highspy.kHighsInf, limit)
    solver.run()
    if not (solution := solver.getSolution()).value_valid:
        return dict.fromkeys(keys, 0)
    return dict(zip(keys, map(round, solution.col_value), strict=False))
