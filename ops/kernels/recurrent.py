"""RNN, GRU and LSTM. They run whole, since each step needs the one before."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensortap.ops.kernels import activations
from tensortap.ops.kernels.matmul import matmul
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.sequence import DOMAIN, check_offsets
from tensortap.ops.tensors import FLOAT32, Array

Activation = Callable[[Array], Array]
State = tuple[Array, ...]

# Each function, with the parameters that it takes from the node's lists.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "elu": (activations.elu, ("alpha",)),
    "hardsigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "leakyrelu": (activations.leaky_relu, ("alpha",)),
    "relu": (activations.relu, ()),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x), ("alpha", "beta")),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softplus": (activations.softplus, ()),
    "softsign": (activations.softsign, ()),
    "tanh": (np.tanh, ()),
    "thresholdedrelu": (activations.thresholded_relu, ("alpha",)),
}


def _functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    unused = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"there is no activation {name!r}")
        function, takes = _ACTIVATIONS[name.lower()]
        parameters = {key: unused[key].pop(0) for key in takes if unused[key]}
        functions.append(functools.partial(function, **parameters))
    return functions


class _Cell(NamedTuple):
    """One direction's parameters. A step takes the input's share of the gates, and the state."""

    r: Array
    state_bias: Array
    peepholes: Array | None
    functions: Sequence[Activation]
    clip: float | None
    input_forget: int
    linear_before_reset: int

    def activated(self, function: int, gates: Array) -> Array:
        clipped = gates if self.clip is None else gates.clip(-self.clip, self.clip)
        return self.functions[function](clipped)


def _rnn_step(cell: _Cell, gates: Array, h: Array) -> State:
    return (cell.activated(0, gates + h @ cell.r.T),)


def _gru_step(cell: _Cell, gates: Array, h: Array) -> State:
    size = cell.r.shape[1]
    both, new = slice(2 * size), slice(2 * size, None)
    opened = cell.activated(0, gates[:, both] + h @ cell.r[both].T + cell.state_bias[both])
    update, reset = opened[:, :size], opened[:, size:]
    if cell.linear_before_reset:
        recalled = reset * (h @ cell.r[new].T + cell.state_bias[new])
    else:
        recalled = (reset * h) @ cell.r[new].T + cell.state_bias[new]
    return ((1 - update) * cell.activated(1, gates[:, new] + recalled) + update * h,)


def _lstm_step(cell: _Cell, gates: Array, h: Array, c: Array) -> State:
    sums = (gates + h @ cell.r.T).reshape(len(h), 4, h.shape[1])

    def opened(index: int, seen: Array) -> Array:
        """Gate 0 admits, 1 emits and 2 forgets."""
        total = sums[:, index]
        if cell.peepholes is not None:
            total = total + cell.peepholes.reshape(3, h.shape[1])[index] * seen
        return cell.activated(0, total)

    admitted = opened(0, c)
    kept = 1 - admitted if cell.input_forget else opened(2, c)
    c = kept * c + admitted * cell.activated(1, sums[:, 3])
    return opened(1, c) * cell.functions[2](c), c


# Each operator's step, the parts of its state, and a direction's default activations.
_OPERATORS: dict[str, tuple[Callable[..., State], int, tuple[str, ...]]] = {
    "RNN": (_rnn_step, 1, ("Tanh",)),
    "GRU": (_gru_step, 1, ("Sigmoid", "Tanh")),
    "LSTM": (_lstm_step, 2, ("Sigmoid", "Tanh", "Tanh")),
}


def recurrent(
    operator: str,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Array, ...]:
    """The hidden state of every step, then each part of the last state."""
    advance, parts, defaults = _OPERATORS[operator]
    functions = _functions(activations or defaults * 2, activation_alpha, activation_beta)
    x = x.swapaxes(0, 1) if layout else x
    (steps, batch, _), (sides, rows, hidden) = x.shape, r.shape
    if lengths is not None and ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"a sequence's length is outside 0 to {steps}")
    b = np.zeros((sides, 2 * rows), w.dtype) if b is None else b
    history = np.zeros((steps, len(w), batch, hidden), x.dtype)
    last = np.zeros((parts, len(w), batch, hidden), x.dtype)
    for part, given in zip(last, (initial_h, initial_c), strict=False):
        if given is not None:
            part[...] = given.swapaxes(0, 1) if layout else given
    for side in range(len(w)):
        bias, state_bias = b[side, :rows], b[side, rows:]
        own = functions[side * len(defaults) :]
        peeps = None if peepholes is None else peepholes[side]
        cell = _Cell(r[side], state_bias, peeps, own, clip, input_forget, linear_before_reset)
        gates = matmul(x, w[side].T)
        gates += bias if operator == "GRU" else bias + state_bias  # a GRU's step adds the state's
        state: State = tuple(last[:, side])
        for step in range(steps)[:: -1 if side or direction == "reverse" else 1]:
            following = advance(cell, gates[step], *state)
            history[step, side] = following[0]
            if lengths is not None and (ended := lengths <= step).any():
                history[step, side, ended] = 0
                for new, old in zip(following, state, strict=True):
                    new[ended] = old[ended]
            state = following
        last[:, side] = state
    if lengths is not None:
        last[:, :, lengths == 0] = 0
    return (history.transpose(2, 0, 1, 3), *last.swapaxes(1, 2)) if layout else (history, *last)


@op("SequenceRecurrent", domain=DOMAIN, outputs=2, types=lambda *_, **__: (FLOAT32, FLOAT32))
def over_sequences(
    gates: Array,
    offsets: Array,
    r: Array,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    *,
    operator: str,
    activations: Sequence[str],
    reverse: bool = False,
) -> tuple[Array, ...]:
    """Each part of the state at every row. `gates` has the input's share of them, and the bias."""
    check_offsets(offsets, len(gates))
    (advance, parts, _), lengths = _OPERATORS[operator], np.diff(offsets)
    functions = _functions(activations, (), ())
    cell = _Cell(r, np.zeros(len(r), r.dtype), peepholes, functions, None, 0, 0)
    state, history = (
        np.zeros((parts, rows, r.shape[1]), gates.dtype) for rows in (len(lengths), len(gates))
    )
    for part, given in zip(state, (initial_h, initial_c), strict=False):
        part[...] = 0 if given is None else given
    for step in range(lengths.max(initial=0)):
        live = np.flatnonzero(lengths > step)
        rows = offsets[live + 1] - 1 - step if reverse else offsets[live] + step
        state[:, live] = history[:, rows] = advance(cell, gates[rows], *state[:, live])
    return tuple(history)


for _name, (_step, _parts, _defaults) in _OPERATORS.items():
    op(_name, since=7, outputs=1 + _parts)(functools.partial(recurrent, _name))
