"""How loops are compiled: without the GIL, cached on disk, and with NaN and infinity intact."""

import functools
import logging
import sys
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from tensortap.ops.buffers import contiguous
from tensortap.ops.tensors import Array

Loop = TypeVar("Loop", bound=Callable[..., Any])

# A thread's own time leaves out its waits for the GIL or a core. Windows counts it too coarsely.
_clock = time.perf_counter if sys.platform == "win32" else time.thread_time


class _CompilingNote(event.Listener):
    """Says, once, why a run is slow. Numba sends no event for what it loads from its cache."""

    said, is_caching = False, True

    def on_start(self, started: event.Event) -> None:
        if not self.said and is_ours(started):
            self.said = True
            logging.getLogger(__name__).info(
                "Compiling kernels. Later runs find them cached."
                if self.is_caching
                else "Compiling kernels. To cache them, set NUMBA_CACHE_DIR to a writable folder."
            )

    def on_end(self, ended: event.Event) -> None:
        pass


class _CompilerTime(threading.local, event.Listener):
    """The seconds that each thread has spent compiling or loading loops, or waiting to."""

    seconds, depth, started = 0.0, 0, 0.0

    def on_start(self, started: event.Event) -> None:
        if not self.depth:
            self.started = _clock()
        self.depth += 1

    def on_end(self, ended: event.Event) -> None:
        self.depth -= 1
        if not self.depth:
            self.seconds += _clock() - self.started


_COMPILER_TIME = _CompilerTime()
event.register("numba:compile", _CompilingNote())
event.register("numba:compiler_lock", _COMPILER_TIME)


def is_ours(compiling: event.Event) -> bool:
    return bool(compiling.data["dispatcher"].__module__.startswith("tensortap."))


def is_caching() -> bool:
    return _CompilingNote.is_caching


def kernel_clock() -> float:
    """Seconds on a clock that stops while this thread waits for Numba."""
    return _clock() - _COMPILER_TIME.seconds


def _shared_code() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return f"{zlib.crc32(b''.join(file.read_bytes() for file in files)):08x}"


_SHARED_CODE = _shared_code()
_WHOLE: dict[str, Any] = {"nogil": True, "cache": True, "no_cfunc_wrapper": True}
_PART = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_INLINED = _PART | {"forceinline": True}


def _compile(
    loop: Loop, *fastmath: str, cache: bool = False, jit: Any = numba.njit, **options: Any
) -> Loop:
    loop.__qualname__ = f"{loop.__name__}_{_SHARED_CODE}"  # which names its files in the cache
    options |= {"error_model": "numpy", "fastmath": {*fastmath}}
    try:
        return cast("Loop", jit(cache=cache, **options)(loop))
    except RuntimeError:  # Numba found no folder that it can write to
        _CompilingNote.is_caching = False
        return cast("Loop", jit(**options)(loop))


def compiled(loop: Loop) -> Loop:
    """Compile with fused multiply-add allowed."""
    return _compile(loop, "contract", **_WHOLE)


def compiled_sum(loop: Loop) -> Loop:
    """Compile a loop whose sums may be reordered, which lets it use vector registers."""
    return _compile(loop, "contract", "reassoc", "nsz", **_WHOLE)


class Addressed:
    """A C function for `call_at`, compiled and cached by itself when its address is first needed.

    A part that is inlined or called by name is optimised again inside each loop above it.
    """

    def __init__(self, parameters: str, function: Callable[..., None]) -> None:
        self._jit = functools.partial(numba.cfunc, f"void({parameters})")
        self._function, self._lock = function, threading.Lock()
        self._compiled: Any = None

    def address(self) -> int:
        with self._lock:
            if self._compiled is None:
                self._compiled = _compile(self._function, cache=True, jit=self._jit)
        return int(self._compiled.address)


def inlined(part: Loop) -> Loop:
    """A part of compiled loops, which Python cannot call. It is cached inside them."""
    return _compile(part, "contract", **_INLINED)


def called(part: Loop) -> Loop:
    """A part that is not inlined, so that its inner loop has all the registers to itself."""
    return _compile(part, "contract", **_PART)


def inlined_strictly(part: Loop) -> Loop:
    """A part that fuses nothing by itself, and so gives the same bits in every loop."""
    return _compile(part, **_INLINED)


def shared(part: Loop) -> Loop:
    """A plain function that compiled loops may call too, with the same rounding."""
    return register_jitable(error_model="numpy", fastmath=False)(part)


def readonly(x: Array) -> Array:
    """A contiguous, read-only view. Numba would otherwise compile once for each combination."""
    view = contiguous(x).view()
    view.setflags(write=False)
    return view
