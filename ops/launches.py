"""Calls that run at once, or are noted down to be run many times on the same arrays."""

import functools
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
Launch = Callable[[], object]


class _Noted(threading.local):
    launches: list[Launch] | None = None


_noted = _Noted()


def launch(function: Callable[..., object], *arguments: object) -> None:
    """Call a function that leaves its result in an argument."""
    if _noted.launches is None:
        function(*arguments)
    else:
        _noted.launches.append(functools.partial(function, *arguments))


def deferred(work: Callable[[], T]) -> tuple[T, list[Launch]]:
    """What `work` returns, and what it would have launched."""
    launches = _noted.launches = list[Launch]()
    try:
        return work(), launches
    finally:
        _noted.launches = None
