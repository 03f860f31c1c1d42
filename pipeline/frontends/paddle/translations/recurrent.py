"""The `rnn` op: a stack of LSTM, GRU or plain recurrent layers, with time as the first axis."""

from typing import Any

import numpy as np

from tensortap.pipeline.frontends.paddle.builder import Builder, translates

# The primitive, and which of Paddle's gates each of its gates is.
_CELLS = {
    "GRU": ("GRU", [1, 0, 2]),
    "LSTM": ("LSTM", [0, 3, 1, 2]),
    "RNN_RELU": ("RNN", [0]),
    "RNN_TANH": ("RNN", [0]),
}


@translates("rnn")
def _rnn(op: Builder) -> dict[str, str | list[str]]:
    """The weights are listed by layer and direction: all the matrices, then all the biases."""
    primitive, gates = op.choice("mode", _CELLS)
    directions, weights = 1 + op.flag("is_bidirec"), op.inputs("WeightList")
    matrices, biases = weights[: len(weights) // 2], weights[len(weights) // 2 :]
    lengths = op.optional("SequenceLength") and op.cast(op.input("SequenceLength"), np.int32)

    def packed(tensors: list[str], per_direction: int, *inner: int) -> str:
        """Their rows in one tensor, with the directions first and the gates in ONNX's order."""
        by_gate = [directions, per_direction, len(gates), -1]
        joined = op.emit("Reshape", op.emit("Concat", *tensors, axis=0), by_gate)
        rows = per_direction * len(gates) * op.integer("hidden_size")
        return op.emit("Reshape", op.emit("Gather", joined, gates, axis=2), [0, rows, *inner])

    x, final_states = op.input("Input"), []
    for first in range(0, len(matrices) // 2, directions):
        own = slice(2 * first, 2 * (first + directions))
        w, r = packed(matrices[own][::2], 1, -1), packed(matrices[own][1::2], 1, -1)
        states = [op.emit("Slice", s, [first], [first + directions]) for s in op.inputs("PreState")]
        inputs = (x, w, r, packed(biases[own], 2), lengths, *states)
        steps, *last = op.emit_several(1 + len(states), primitive, *inputs, **_attributes(op))
        x = op.emit("Reshape", op.emit("Transpose", steps, perm=[0, 2, 1, 3]), [0, 0, -1])
        final_states.append(last)
    by_state = zip(*final_states, strict=True)
    return {"Out": x, "State": [op.emit("Concat", *layers, axis=0) for layers in by_state]}


def _attributes(op: Builder) -> dict[str, Any]:
    both, mode = op.flag("is_bidirec"), op.value("mode")
    attributes: dict[str, Any] = {"hidden_size": op.integer("hidden_size")}
    if both:
        attributes["direction"] = "bidirectional"
    if mode == "GRU":
        attributes["linear_before_reset"] = 1
    if mode == "RNN_RELU":
        attributes["activations"] = ["Relu"] * (1 + both)
    return attributes
