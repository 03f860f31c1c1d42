"""Compiles a large loop on another core. Within one process, Numba compiles one at a time."""

import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from numba.core import event

from tensortap.ops.jit.compiled import is_caching, is_ours


class CompiledAhead(event.Listener):
    """Once this process has to compile anything, a helper calls `warm` and so fills the cache.

    If the helper fails, the loop is compiled here like any other.
    """

    def __init__(self, warm: Callable[[], None]) -> None:
        self._code = f"from {warm.__module__} import {warm.__name__} as warm; warm()"
        self._helper: subprocess.Popen[bytes] | None = None
        self._is_due, self._lock = (os.cpu_count() or 1) > 1, threading.Lock()
        event.register("numba:compile", self)

    def wait(self) -> None:
        """Before each call of the loop."""
        with self._lock:
            self._is_due = False
        if self._helper:
            self._helper.wait()

    def on_start(self, started: event.Event) -> None:
        with self._lock, suppress(OSError):
            if self._is_due and is_ours(started) and is_caching():
                self._is_due, quiet = False, subprocess.DEVNULL
                command = [sys.executable, "-P", "-c", self._code]  # -P: not the working folder
                self._helper = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
                atexit.register(self._helper.wait)
                atexit.register(self._helper.kill)

    def on_end(self, ended: event.Event) -> None:
        pass
