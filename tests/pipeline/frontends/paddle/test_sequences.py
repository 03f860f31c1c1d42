"""LoD offsets: the kernels, the checks of what the user gives, and the dump."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortap import Profiler, open_run
from tensortap.ops.kernels import sequence
from tensortap.pipeline.errors import UserError
from tests.support.models import ints, normal
from tests.support.oracles import assert_same
from tests.support.paddle import op, recorded_cases, write_model

POOLS = {
    "AVERAGE": lambda rows: rows.mean(0),
    "FIRST": lambda rows: rows[0],
    "LAST": lambda rows: rows[-1],
    "MAX": lambda rows: rows.max(0),
    "SQRT": lambda rows: rows.sum(0) / len(rows) ** 0.5,
    "SUM": lambda rows: rows.sum(0),
}
WITH_OFFSETS = [case for case in recorded_cases(2) if case.startswith(("lod", "seq", "v1_lookup"))]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=1, max_size=6))
def test_kernels_match_a_loop_over_the_sequences(pairs):
    offsets, repeats = (np.cumsum([0, *counts]) for counts in zip(*pairs, strict=True))
    x = normal(offsets[-1], 2)
    parts = np.split(x, offsets[1:-1])
    for mode, pool in POOLS.items():
        expected = np.float32([pool(rows) if len(rows) else [0, 0] for rows in parts])
        assert_same(sequence.sequence_pool(x, offsets, mode=mode), expected, mode)
    softmax = np.concatenate([np.exp(rows) / np.exp(rows).sum(0) for rows in parts])
    assert_same(sequence.sequence_softmax(x, offsets), softmax)
    copies = [rows for rows, (_, times) in zip(parts, pairs, strict=True) for _ in range(times)]
    expanded, new_offsets = sequence.sequence_expand(x, repeats, offsets)
    assert_same(expanded, np.concatenate([x[:0], *copies]))
    assert new_offsets.tolist() == np.cumsum([0, *map(len, copies)]).tolist()


@pytest.mark.parametrize("case", WITH_OFFSETS)
def test_the_dump_has_the_offsets_that_paddle_gives(recorded, tmp_path, case):
    data = dict(np.load(recorded[2] / case / "data.npz"))
    inputs = {name: values for name, values in data.items() if name.startswith("in")}
    output = "save_infer_model/scale_0.tmp_0"
    fresh = Profiler(recorded[2] / case).run(inputs, output=tmp_path / "run", dump_only=output)
    for run in (fresh, open_run(tmp_path / "run")):
        for level in range(3):
            if (expected := data.get(f"out0@lod{level}")) is not None:
                assert_same(run.tensor(f"{output}@lod{level}"), expected)
            else:
                with pytest.raises(UserError, match="no LoD level"):
                    run.tensor(f"{output}@lod{level}")


@pytest.fixture
def pool_model(recorded):
    return recorded[2] / "sequence_pool_SUM"


@pytest.mark.parametrize(
    ("offsets", "words"),
    [
        ([1, 2, 5], "start at 1, not at 0"),
        ([0, 3, 2, 5], "decrease from 3 to 2"),
        ([0, 2, 4], "end at 4, not at 5"),
        ([0, 2, 9], "end at 9, not at 5"),
        ([], "not a list that starts at 0"),
        ([2, 3], "look like lengths; as offsets they are [0, 2, 5]"),
        ([0, 2, 3], "look like lengths; as offsets they are [0, 0, 2, 5]"),
        ([5], "look like lengths; as offsets they are [0, 5]"),
    ],
)
def test_bad_offsets_are_refused(cli, pool_model, offsets, words):
    np.savez("inputs.npz", **{"in0": normal(5, 2, 2), "in0@lod0": ints(*offsets)})
    cli("profile", pool_model, "-i", "inputs.npz").assert_refused("'in0@lod0'", "5 rows", words)


def test_an_outer_level_divides_the_sequences_of_the_next(recorded):
    inputs = {"in0": normal(5, 2), "in0@lod0": [0, 2, 5], "in0@lod1": [0, 2, 2, 5]}
    with pytest.raises(UserError, match="the 3 sequences of 'in0@lod1'"):
        Profiler(recorded[2] / "sequence_pool_nested").run(inputs)


def test_offsets_that_the_model_computes_are_checked_too(recorded):
    with pytest.raises(UserError, match=r"lod_reset.*end at 4, not at 5"):
        Profiler(recorded[2] / "lod_reset_values").run({"in0": normal(5, 2), "in1": [0, 1, 4]})


def test_rows_without_offsets_are_one_sequence(cli, pool_model):
    np.savez("inputs.npz", in0=normal(5, 2, 2))
    result = cli("profile", pool_model, "-i", "inputs.npz", "--json")
    assert result.json["tensors"][-1]["shape"] == [1, 2, 2]
    assert "one sequence" in result.err


def test_offsets_set_the_rows_of_a_filled_input(pool_model):
    run = Profiler(pool_model).run({"in0@lod0": [0, 3, 7]})
    assert run.tensor("save_infer_model/scale_0.tmp_0")[:, 0, 0].tolist() == [3, 4]


def test_an_input_that_is_not_declared_with_offsets_may_still_need_them(tmp_path):
    ops = [op("relu", "X=x", "Out=a"), op("sequence_pool", "X=a", "Out=y", pooltype="SUM")]
    x = np.ones((3, 1), np.float32)
    run = Profiler(write_model(tmp_path, ops, {"x": x})).run({"x": x, "x@lod0": [0, 1, 3]})
    assert run.tensor("y").tolist() == [[1], [2]]
