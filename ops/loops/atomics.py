"""Counters that threads share. Whoever reads one sees all that its last writer wrote before."""

from typing import Any

from numba import types

from tensortap.ops.loops.intrinsics import Call, primitive


@primitive(lambda _, counter: types.int64)
def count_of(call: Call, counter: Any) -> Any:
    return call.builder.load_atomic(counter, "seq_cst", 8, typ=call.result)


@primitive(lambda _, counter: types.int64)
def count_up(call: Call, counter: Any) -> Any:
    """Returns the count before."""
    return call.builder.atomic_rmw("add", counter, call.result(1), "seq_cst")


@primitive(lambda _, counter, count: types.boolean)
def count_up_from(call: Call, counter: Any, count: Any) -> Any:
    """Only if it stands at `count`. Returns whether it did."""
    following = call.builder.add(count, count.type(1))
    return call.builder.extract_value(call.builder.cmpxchg(counter, count, following, "seq_cst"), 1)
