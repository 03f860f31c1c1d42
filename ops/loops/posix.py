"""The system's clock and scheduler, for compiled loops that do not hold the GIL."""

import time
from typing import Any

import numpy as np
from numba import types

from tensortap.ops.compiled import inlined_strictly
from tensortap.ops.loops.vectors import address

_THREAD_CLOCK = getattr(time, "CLOCK_THREAD_CPUTIME_ID", None)
IS_AVAILABLE = _THREAD_CLOCK is not None

give_way: Any = types.ExternalFunction("sched_yield", types.intc())
sleep_microseconds: Any = types.ExternalFunction("usleep", types.intc(types.uintc))
_read_clock: Any = types.ExternalFunction(
    "clock_gettime", types.intc(types.intc, types.CPointer(types.int64))
)


@inlined_strictly
def thread_seconds() -> float:
    """As `time.thread_time`."""
    now = np.empty(2, np.int64)
    _read_clock(_THREAD_CLOCK, address(now, 0))
    return float(now[0] + now[1] * 1e-9)
