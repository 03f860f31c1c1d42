"""Times the calls of a replay, on whichever threads make them, and charges the layers."""

import functools
from collections.abc import Callable

import numpy as np

from tensortap.ops.compiled import kernel_clock
from tensortap.ops.launches import Divided, Launch
from tensortap.ops.tensors import Array
from tensortap.pipeline.tapes import Call


class Stopwatch:
    def __init__(self) -> None:
        self._layers: dict[str, int] = {}
        self._laps: list[tuple[int, float]] = []  # a call's number, and one thread's seconds in it
        self._shares: list[Array] = []
        # For each share, the numbers of its call and its layer.
        self._calls: list[int] = []
        self._payers: list[int] = []

    def timed(self, call: Call) -> Launch:
        launch, layers, shares = call
        if not layers:
            return launch
        number = len(self._shares)
        self._shares.append(shares)
        self._calls += [number] * len(layers)
        self._payers += [self._layers.setdefault(name, len(self._layers)) for name in layers]
        if isinstance(launch, Divided):
            return Divided(_timed, launch.work, self._laps, number, parts=launch.parts)
        return functools.partial(_timed, launch, self._laps, number)

    def reset(self) -> None:
        self._laps.clear()

    def by_layer(self) -> dict[str, float]:
        if not self._laps:
            return {}
        numbers, seconds = zip(*self._laps, strict=True)
        charged = np.bincount(numbers, seconds)[self._calls] * np.concatenate(self._shares)
        return dict(zip(self._layers, np.bincount(self._payers, charged).tolist(), strict=True))


def _timed(
    call: Callable[..., object], laps: list[tuple[int, float]], number: int, *turns: Array
) -> None:
    start = kernel_clock()
    call(*turns)
    laps.append((number, kernel_clock() - start))
