"""How threads that run one loop at once share out its parts, with no lock and no waiting.

Each walks over all the parts, and does those that it can take. `turns` has a counter for each part,
which is odd while a thread holds it, and then one of the parts that have ended.
"""

from tensortap.ops.compiled import inlined_strictly
from tensortap.ops.loops.atomics import count_up, count_up_from
from tensortap.ops.loops.vectors import address
from tensortap.ops.tensors import Array


@inlined_strictly
def take(turns: Array, part: int, turn: int) -> bool:
    """False if another thread has had this turn at the part, or has yet to end an earlier one."""
    return bool(count_up_from(address(turns, part), 2 * turn))


@inlined_strictly
def end_turn(turns: Array, part: int) -> None:
    """The caller must go on to try the next turn, which the others may have passed by."""
    count_up(address(turns, part))


@inlined_strictly
def end_part(turns: Array) -> bool:
    """True for the last part to end. Its thread sees what all the others wrote."""
    parts = len(turns) - 1
    return bool(count_up(address(turns, parts)) == parts - 1)
