"""Work must grow no faster than the job. It is counted in calls, which no machine changes."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortap import Profiler, UserError
from tensortap.ops.kernels import elementwise
from tensortap.pipeline.planner.memory import share_buffers
from tests.pipeline.runtime.test_flow import BOOL, FLOAT, INT64, body
from tests.support.models import build, calls_made, node, normal, saved


def growth(work, small, large):
    """How many times as much each unit of size costs at the larger size."""
    work(small)  # the first run also imports and compiles
    return calls_made(lambda: work(large)) / large / (calls_made(lambda: work(small)) / small)


@pytest.mark.parametrize("rounds", [1, 2])
def test_many_branches_into_one_concat(tmp_path, rounds):
    def profile(count):
        nodes = []
        for at in range(rounds):
            names = [f"t{number}_{at}" for number in range(count)]
            nodes += [node("Neg", [f"x{at}"], [name]) for name in names]
            nodes += [
                node("Concat", names, f"all{at}", axis=0),
                node("ReduceMax", f"all{at}", f"x{at + 1}"),
            ]
        Profiler(saved(build(nodes, {"x0": [1]}), tmp_path), threads=1).run()

    assert growth(profile, 200, 1600) < 1.3


@pytest.mark.parametrize("op", ["Neg", "Transpose"])
def test_many_blocks(tmp_path, op):
    """After a Transpose, every block reads every other."""
    names = ["x", *(f"t{at}" for at in range(4))]
    model = saved(
        build([node(op, [a], [b]) for a, b in itertools.pairwise(names)], {"x": [256, 256]}),
        tmp_path,
    )
    x = normal(256, 256)

    def profile(blocks):
        found = Profiler(model, blocks=blocks, threads=1).run({"x": x}).tensor("t3")
        np.testing.assert_array_equal(found, x)

    assert growth(profile, 32, 256) < 1.3


@given(st.lists(st.sampled_from([0, 1, 2, 3, 5, 9, 30]), min_size=1, max_size=40), st.randoms())
def test_buffers_are_those_of_paddle_lites_rule(lengths, random):
    starts = random.choices(range(len(lengths)), k=len(lengths))
    lives = {f"t{at}": (s, s + n) for at, (s, n) in enumerate(zip(starts, lengths, strict=True))}
    buffers, expected = {}, {}
    for name, (start, end) in sorted(lives.items()):
        free = (b for b, held in buffers.items() if all(end < s or e < start for s, e in held))
        expected[name] = next(free, name)
        buffers.setdefault(expected[name], []).append((start, end))
    assert share_buffers(lives) == expected


def counted_loop(condition, count):
    trip = body(
        [condition, node("Neg", "state", "next")], "more next", trip=INT64, still=BOOL, state=FLOAT
    )
    weights = {"count": np.int64(count), "go": True, "three": np.int64(3)}
    return build([node("Loop", "count go x", "y", body=trip)], {"x": [2]}, weights)


@pytest.mark.parametrize(
    "condition", [node("Identity", "still", "more"), node("Equal", "three three", "more")]
)
def test_a_loop_that_must_pass_the_limit_is_refused_at_once(tmp_path, monkeypatch, condition):
    profiler = Profiler(saved(counted_loop(condition, 100_001), tmp_path))
    calls, apply = [], elementwise.apply
    monkeypatch.setattr(elementwise, "apply", lambda *x, **k: calls.append(x) or apply(*x, **k))
    with pytest.raises(UserError, match="100,000 trips"):
        profiler.run()
    assert 0 < len(calls) < 5


def test_a_loop_with_a_count_past_the_limit_may_still_stop_itself(tmp_path):
    model = saved(counted_loop(node("Less", "trip three", "more"), 2**63 - 1), tmp_path)
    assert Profiler(model).run().tensor("y").tolist() == [1, 1]
