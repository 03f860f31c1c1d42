"""Charges the seconds of a replay's calls to the layers."""

from collections.abc import Sequence

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.tapes import Call


class Accounts:
    def __init__(self, calls: Sequence[Call]) -> None:
        payers = [layer for call in calls for layer in call.layers]
        self._layers = {layer: number for number, layer in enumerate(dict.fromkeys(payers))}
        self._shares = [call.shares for call in calls if call.layers]
        # For each share, the numbers of its call and its layer.
        self._calls = np.repeat(np.arange(len(calls)), [len(call.layers) for call in calls])
        self._payers = np.array([self._layers[layer] for layer in payers])

    def by_layer(self, seconds: Array) -> dict[str, float]:
        """From each call's `seconds`, and the shares that it left in the same run."""
        if not self._layers:
            return {}
        charged = seconds[self._calls] * np.concatenate(self._shares)
        return dict(zip(self._layers, np.bincount(self._payers, charged).tolist(), strict=True))
