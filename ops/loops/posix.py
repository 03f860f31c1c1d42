"""The system's clocks and scheduler, for compiled loops that do not hold the GIL."""

import os
import time
from typing import Any

import numpy as np
from numba import types

from tensortap.ops.compiled import inlined_strictly
from tensortap.ops.loops.vectors import address

IS_AVAILABLE = os.name == "posix"
_THREAD_CLOCK, _WALL_CLOCK = (
    (time.CLOCK_THREAD_CPUTIME_ID, time.CLOCK_MONOTONIC) if IS_AVAILABLE else (0, 0)
)

give_way: Any = types.ExternalFunction("sched_yield", types.intc())
sleep_microseconds: Any = types.ExternalFunction("usleep", types.intc(types.uintc))
_read_clock: Any = types.ExternalFunction(
    "clock_gettime", types.intc(types.intc, types.CPointer(types.int64))
)


@inlined_strictly
def thread_seconds() -> float:
    return _seconds(_THREAD_CLOCK)


@inlined_strictly
def wall_seconds() -> float:
    return _seconds(_WALL_CLOCK)


@inlined_strictly
def _seconds(clock: int) -> float:
    now = np.empty(2, np.int64)
    _read_clock(clock, address(now, 0))
    return float(now[0] + now[1] * 1e-9)
