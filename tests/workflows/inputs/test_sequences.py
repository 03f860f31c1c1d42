import logging

import numpy as np
import pytest

import tensortap
from tensortap import Profiler, UserError
from tests.support.language import decoder
from tests.support.models import build, ints, node, normal, saved


@pytest.mark.parametrize("total", ["past_sequence_length + 1", "total_sequence_length"])
def test_tokens_alone_are_enough(tmp_path, caplog, total):
    with caplog.at_level(logging.INFO):
        run = tensortap.Profiler(decoder(tmp_path, total)).run(
            {"input_ids": ints([5, 2, 7])}, fill="random"
        )
    assert run.tensor("mask").tolist() == [[1, 1, 1]]
    assert run.tensor("places").tolist() == [[0, 1, 2]]
    assert run.tensor("present.2.key").shape == (1, 1, 3, 4)
    assert len(caplog.messages) == 3
    assert "counts up from 0" in caplog.text


def test_dim_sets_a_length_in_every_input(tmp_path):
    lengths = {"sequence_length": 2, "past_sequence_length": 5, "batch_size": 3}
    run = tensortap.Profiler(decoder(tmp_path)).run(dims=lengths)
    assert run.tensor("mask").shape == (3, 7)
    assert run.tensor("places").tolist() == [[5, 6]] * 3


def test_positions_follow_a_given_cache_and_mask(tmp_path):
    given = {f"past_key_values.{n}.key": normal(2, 1, 2, 4) for n in range(3)}
    given |= {"input_ids": np.ones((2, 2), np.int64), "attention_mask": ints([0, 1, 1, 1], [1] * 4)}
    assert tensortap.Profiler(decoder(tmp_path)).run(given).tensor("places").tolist() == [
        [1, 2],
        [2, 3],
    ]


def test_only_made_up_values_put_a_verdict_in_doubt(tmp_path):
    assert (
        tensortap.diagnose(decoder(tmp_path), {"input_ids": ints([5, 2])}).to_dict()["warnings"]
        == []
    )
    (warning,) = tensortap.diagnose(decoder(tmp_path), dims={"sequence_length": 2}).to_dict()[
        "warnings"
    ]
    assert "(input_ids)" in warning.replace("'", "")


def test_a_wrong_dim_is_refused(cli, tmp_path):
    model = decoder(tmp_path)
    np.savez("tokens.npz", input_ids=ints([5, 2]))
    cli("profile", model).assert_refused("--dim sequence_length=N")
    cli("profile", model, "--dim", "sequence_len=2").assert_refused("sequence_length")
    cli("profile", model, "--dim", "sequence_length").assert_refused("NAME=16")
    cli("profile", model, "--dim", "sequence_length=3", "-i", "tokens.npz").assert_refused(
        "Leave out --dim"
    )


def test_without_tokens_the_names_mean_nothing(tmp_path):
    nodes = [node("Relu", "past_values", "y"), node("Relu", "attention_mask", "z")]
    inputs = {"past_values": [1, "steps", 4], "attention_mask": [1, 8]}
    profiler = Profiler(saved(build(nodes, inputs, outputs=["y", "z"]), tmp_path))
    with pytest.raises(UserError, match="open dimensions"):
        profiler.run()
    assert profiler.run(dims={"steps": 3}, fill="random").tensor("z").std() > 0
