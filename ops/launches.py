"""Calls that run at once, or are noted down to be run many times on the same arrays."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from tensortap.ops.tensors import Array

T = TypeVar("T")
Launch = Callable[[], object]


class Divided:
    """A call in `parts`, which threads share by giving `work` the same turns (`loops/turns.py`).

    It is done when they have all returned, and its bits do not depend on who did what.
    """

    def __init__(self, loop: Callable[..., object], *arguments: object, parts: int) -> None:
        self.loop, self.arguments, self.parts = loop, arguments, parts

    def work(self, turns: Array) -> None:
        """A method, so that whoever holds it keeps alive what a loop knows only by address."""
        self.loop(*self.arguments, turns)

    def __call__(self) -> None:
        self.work(self.new_turns())

    def new_turns(self) -> Array:
        return np.zeros(self.parts + 1, np.int64)

    def pooled_with(self, others: Sequence[Launch]) -> "Divided | None":
        """One call that does the work of this and the others, where that is quicker."""
        return None


class _Noted(threading.local):
    launches: list[Launch] | None = None


_noted = _Noted()


def launch(function: Callable[..., object], *arguments: object) -> None:
    """Call a function that leaves its result in an array that it is given."""
    if _noted.launches is None:
        function(*arguments)
    else:
        _noted.launches.append(functools.partial(function, *arguments) if arguments else function)


def deferred(work: Callable[[], T]) -> tuple[T, list[Launch]]:
    """What `work` returns, and what it would have launched."""
    launches = _noted.launches = list[Launch]()
    try:
        return work(), launches
    finally:
        _noted.launches = None
