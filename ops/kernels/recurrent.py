"""RNN, GRU and LSTM. They run whole, since each step needs the one before."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tensortap.ops.kernels import activations
from tensortap.ops.kernels.matmul import matmul
from tensortap.ops.kernels.registry import op
from tensortap.ops.tensors import Array

Activation = Callable[[Array], Array]
State = tuple[Array, ...]
# From a direction's number, the input's share of the gates, and the state, to the next state.
Cell = Callable[[int, Array, State], State]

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


def _clipped(gates: Array, clip: float | None) -> Array:
    return gates if clip is None else gates.clip(-clip, clip)


def _biases(b: Array | None, w: Array) -> tuple[Array, Array]:
    """Those of the input's product, and those of the state's."""
    gates = w.shape[1]
    b = np.zeros((len(w), 2 * gates), w.dtype) if b is None else b
    return b[:, :gates], b[:, gates:]


def _unroll(
    cell: Cell,
    x: Array,
    w: Array,
    bias: Array,
    lengths: Array | None,
    initial: Sequence[Array | None],
    hidden: int,
    direction: str,
    batch_first: int,
) -> tuple[Array, ...]:
    """The hidden state of every step, then each part of the last state."""
    x = x.swapaxes(0, 1) if batch_first else x
    steps, batch, _ = x.shape
    if lengths is not None and ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"a sequence's length is outside 0 to {steps}")
    history = np.zeros((steps, len(w), batch, hidden), x.dtype)
    last = np.zeros((len(initial), len(w), batch, hidden), x.dtype)
    for part, given in zip(last, initial, strict=True):
        if given is not None:
            part[...] = given.swapaxes(0, 1) if batch_first else given
    for side in range(len(w)):
        gates = matmul(x, w[side].T)
        gates += bias[side]
        state: State = tuple(last[:, side])
        for step in range(steps)[:: -1 if side or direction == "reverse" else 1]:
            following = cell(side, gates[step], state)
            history[step, side] = following[0]
            if lengths is not None and (ended := lengths <= step).any():
                history[step, side, ended] = 0
                for new, old in zip(following, state, strict=True):
                    new[ended] = old[ended]
            state = following
        last[:, side] = state
    if lengths is not None:
        last[:, :, lengths == 0] = 0
    return (
        (history.transpose(2, 0, 1, 3), *last.swapaxes(1, 2)) if batch_first else (history, *last)
    )


@op("RNN", since=7, outputs=2)
def rnn(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = ("Tanh",) * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Array, ...]:
    functions = _functions(activations, activation_alpha, activation_beta)

    def cell(side: int, gates: Array, state: State) -> State:
        return (functions[side](_clipped(gates + state[0] @ r[side].T, clip)),)

    bias = np.add(*_biases(b, w))
    return _unroll(cell, x, w, bias, lengths, [initial_h], r.shape[2], direction, layout)


@op("GRU", since=7, outputs=2)
def gru(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = ("Sigmoid", "Tanh") * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Array, ...]:
    functions = _functions(activations, activation_alpha, activation_beta)
    (bias, state_bias), size = _biases(b, w), r.shape[2]
    both, new = slice(2 * size), slice(2 * size, None)

    def cell(side: int, gates: Array, state: State) -> State:
        (h,), (gate, squash) = state, functions[2 * side : 2 * side + 2]
        opened = gate(_clipped(gates[:, both] + h @ r[side, both].T + state_bias[side, both], clip))
        update, reset = opened[:, :size], opened[:, size:]
        if linear_before_reset:
            recalled = reset * (h @ r[side, new].T + state_bias[side, new])
        else:
            recalled = (reset * h) @ r[side, new].T + state_bias[side, new]
        return ((1 - update) * squash(_clipped(gates[:, new] + recalled, clip)) + update * h,)

    return _unroll(cell, x, w, bias, lengths, [initial_h], size, direction, layout)


@op("LSTM", since=7, outputs=3)
def lstm(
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
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Array, ...]:
    functions, size = _functions(activations, activation_alpha, activation_beta), r.shape[2]

    def cell(side: int, gates: Array, state: State) -> State:
        (h, c), (gate, squash, emit) = state, functions[3 * side : 3 * side + 3]
        sums = (gates + h @ r[side].T).reshape(len(h), 4, size)

        def opened(index: int, seen: Array) -> Array:
            """Gate 0 admits, 1 emits and 2 forgets."""
            total = sums[:, index]
            if peepholes is not None:
                total = total + peepholes[side].reshape(3, size)[index] * seen
            return gate(_clipped(total, clip))

        admitted = opened(0, c)
        kept = 1 - admitted if input_forget else opened(2, c)
        c = kept * c + admitted * squash(_clipped(sums[:, 3], clip))
        return opened(1, c) * emit(c), c

    bias = np.add(*_biases(b, w))
    return _unroll(cell, x, w, bias, lengths, [initial_h, initial_c], size, direction, layout)
