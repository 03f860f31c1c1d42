"""Recurrence, attention and spectra: against ONNX Runtime, and blocked against whole."""

import numpy as np
import pytest

from tests.support.models import ints, normal
from tests.support.oracles import check_op

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def check_recurrent(op, *more, direction="forward", **attributes):
    sides, gates = 2 if direction == "bidirectional" else 1, GATES[op] * 6
    weights = [normal(sides, gates, 4), normal(sides, gates, 6), normal(sides, 2 * gates)]
    inputs = [normal(5, 3, 4), *(w / 3 for w in weights), *more]
    outputs = 3 if op == "LSTM" else 2
    check_op(op, *inputs, outputs=outputs, hidden_size=6, direction=direction, **attributes)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, np.array([5, 2, 0], np.int32)])
def test_recurrent(op, direction, lengths):
    initial = normal(2 if direction == "bidirectional" else 1, 3, 6)
    check_recurrent(op, lengths, initial, direction=direction)


def test_recurrent_options():
    check_recurrent("GRU", linear_before_reset=1, clip=0.5)
    check_recurrent("RNN", activations=["Relu"], clip=0.5)
    check_recurrent("LSTM", None, None, normal(1, 3, 6), normal(1, 18), clip=0.5)
    check_recurrent("LSTM", input_forget=1)
    functions = {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
    check_recurrent("LSTM", activations=["HardSigmoid", "Softsign", "LeakyRelu"], **functions)


@pytest.mark.parametrize("shared_heads", [1, 2, 6])
@pytest.mark.parametrize(
    "mask", [None, normal(5, 7), normal(2, 1, 5, 7) > -1, normal(1, 6, 5, 7), normal(6, 5, 7)]
)
def test_attention(shared_heads, mask):
    q, k, v = normal(2, 6, 5, 4), normal(2, shared_heads, 7, 4), normal(2, shared_heads, 7, 3)
    check_op("Attention", q, k, v, mask, opset=23, blocks=(2, 4, 6, 12), splits=True)


def test_attention_with_packed_heads():
    q, k, v = normal(2, 5, 16), normal(2, 5, 8), normal(2, 5, 6)
    options = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1, "scale": 0.3, "softcap": 2.0}
    check_op("Attention", q, k, v, opset=23, splits=True, **options)


@pytest.mark.parametrize("stage", [0, 2, 3])
def test_attention_with_a_cache(stage):
    q, k, v = (normal(2, 3, 2, 4, seed=seed) for seed in range(3))
    past = normal(2, 3, 5, 4), normal(2, 3, 5, 4, seed=1)
    options = {"outputs": 4, "qk_matmul_output_mode": stage, "opset": 23, "splits": True}
    check_op("Attention", q, k, v, normal(2, 7), *past, **options)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    options = {"interleaved": interleaved, "opset": 23, "splits": True}
    tables, positions = (normal(9, 4), normal(9, 4, seed=1)), ints(3, 1, 8, 0, 1, 2).reshape(2, 3)
    check_op("RotaryEmbedding", normal(2, 4, 3, 8), *tables, positions, **options)
    angles = normal(2, 3, 2), normal(2, 3, 2, seed=1)
    options |= {"num_heads": 2, "rotary_embedding_dim": 4}
    check_op("RotaryEmbedding", normal(2, 3, 16), *angles, **options)


def test_stft():
    check_op("STFT", normal(2, 70, 1), np.array(6), normal(16), splits=True)
    check_op("STFT", normal(1, 70, 2), np.array(9), None, np.array(8), onesided=0, splits=True)
