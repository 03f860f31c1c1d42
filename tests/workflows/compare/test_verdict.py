"""Which divergence is reported, and when a match is refused."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortap import Profiler
from tensortap.workflows.compare.statistics import as_row, gap, mean_std_of
from tests.support.devices import FOOTER, table_lines, write_log
from tests.support.models import build, node, normal, saved

CHAIN = {f"t{at}": normal(4, 50, seed=at) for at in range(10)}


def scaled(factor, names):
    return {name: x * np.float32(factor if name in names else 1) for name, x in CHAIN.items()}


def test_x_against_2x_diverges_though_the_cosine_is_1(compare_arrays):
    result = compare_arrays({"x": normal(99)}, {"x": 2 * normal(99)})
    assert (result.code, result.json["first_divergence"]) == (1, "x")
    assert result.json["tensors"][0]["cosine"] == pytest.approx(1)
    assert "wrong scale" in compare_arrays({"x": normal(99)}, {"x": 2 * normal(99)}, "--all").out


@pytest.mark.parametrize(
    ("wrong", "first", "passing"),
    [
        ("", None, ""),
        ("t3", None, "t3"),
        ("t2 t3", None, "t2 t3"),
        ("t9", "t9", ""),
        ("t8", "t8", ""),
        ("t2 t6 t7 t8 t9", "t6", "t2"),
        ("t3 t4 t5 t7 t8 t9", "t3", ""),
        ("t2 t3 t4 t5 t6 t7", "t2", ""),
    ],
)
def test_the_first_divergence_is_the_one_that_lasts(compare_arrays, wrong, first, passing):
    result = compare_arrays(CHAIN, scaled(1.5, wrong.split()))
    assert (result.code, result.json["first_divergence"]) == (int(bool(first)), first)
    assert result.json["passing"] == passing.split()
    assert [t["name"] for t in result.json["tensors"] if not t["ok"]] == wrong.split()


def test_zeros_and_shapes_that_agree_are_no_recovery(compare_arrays):
    tail = {f"zero{at}": np.zeros(9) for at in range(3)} | {"shape": np.array([4, 50])}
    result = compare_arrays(CHAIN | tail, scaled(2, ["t9"]) | tail)
    assert result.json["first_divergence"] == "t9"


def test_without_an_order_no_divergence_can_be_called_passing(cli):
    for folder, factor in (("ours", 1), ("theirs", 2)):
        Path(folder).mkdir()
        for name in "abcde":
            np.save(f"{folder}/{name}.npy", normal(9) * (factor if name == "a" else 1))
    result = cli("compare", "ours", "theirs", "--json")
    assert (result.json["first_divergence"], "first by name" in result.err) == ("a", True)


@pytest.mark.parametrize(
    ("stored", "dumped", "precision", "code"),
    [
        (np.float32, np.float32, "fp32", 1),
        (np.float16, np.float16, "fp16", 0),
        (np.float16, np.float32, "fp16", 0),
        (ml_dtypes.bfloat16, np.float32, "bf16", 0),
    ],
)
def test_the_limit_suits_the_precision(compare_arrays, stored, dumped, precision, code):
    other = {name: x.astype(stored).astype(dumped) for name, x in scaled(1.01, CHAIN).items()}
    result = compare_arrays(CHAIN, other)
    assert (result.json["precision"], result.code) == (precision, code)


def test_min_snr_sets_the_limit(compare_arrays):
    other = scaled(1.01, CHAIN)
    assert [compare_arrays(CHAIN, other, "--min-snr", db).code for db in (39, 41)] == [0, 1]
    compare_arrays(CHAIN, other, "--min-snr", "nan").assert_refused("--min-snr")


@pytest.mark.parametrize(
    ("ours", "theirs", "code"),
    [
        ([0, 0], [1e-7, -1e-7], 0),
        ([1e-9, 2e-9], [3e-9, 0], 0),
        ([0, 0], [1e-2, 0], 1),
        ([1, -np.inf, np.nan], [1, -np.inf, np.nan], 0),
        ([1, 2], [1, np.nan], 1),
        ([1, 2], [1, np.inf], 1),
        ([1, np.inf], [1, 2], 1),
    ],
)
def test_tiny_and_non_finite_values(compare_arrays, ours, theirs, code):
    assert compare_arrays({"y": np.float32(ours)}, {"y": np.float32(theirs)}).code == code


def test_an_index_that_is_off_by_one_is_wrong(compare_arrays):
    result = compare_arrays(
        {"top": np.array([5000, 9000])}, {"top": np.array([5001, 9000])}, "--all"
    )
    assert (result.code, "1 of its 2 values differ" in result.out) == (1, True)


def test_another_shape_is_a_divergence(compare_arrays):
    result = compare_arrays({"y": normal(3, 4)}, {"y": normal(3, 4).reshape(4, 3)}, "--all")
    assert (result.code, "its shape is {4,3}, not {3,4}" in result.out) == (1, True)


def test_equal_tensors_under_other_names_are_not_paired_by_position(compare_arrays):
    renamed = {f"other_{name}": x for name, x in CHAIN.items()}
    compare_arrays(CHAIN, renamed).assert_refused("Only 0 of", "'t0'", "'other_t0'")
    compare_arrays(CHAIN, renamed | {"t9": CHAIN["t9"]}).assert_refused("Only 1 of")
    assert compare_arrays(CHAIN, renamed | {"t9": -CHAIN["t9"]}).code == 1


def test_the_output_alone_can_match_but_the_first_tensor_alone_cannot(compare_arrays):
    long = {f"t{at}": normal(9, seed=at) for at in range(30)}
    result = compare_arrays(long, {"t29": long["t29"], "extra": normal(3)}).json
    assert result["verdict"] == "match"
    assert result["unmatched"] == {"reference": list(long)[:-1], "other": ["extra"]}
    compare_arrays(long, {"t0": long["t0"]}).assert_refused("too few")


def test_a_fault_in_one_output_is_not_hidden_by_the_layers_after_it(cli, tmp_path):
    nodes = [node("Neg", "x", "first"), *(node("Sin", x, y) for x, y in ("xa", "ab", "bc", "cd"))]
    model = saved(build(nodes, {"x": [9]}, outputs=["first", "d"]), tmp_path)
    run = Profiler(model).run({"x": normal(9)}, output="run", dump=True)
    np.savez("other.npz", first=normal(9), **{name: run.tensor(name) for name in "abcd"})
    assert cli("compare", "run", "other.npz", "--json").json["first_divergence"] == "first"


def test_a_mask_that_differs_passes_where_the_output_agrees(cli, tmp_path):
    nodes = [
        node("Mul", "mask huge", "bias"),
        node("Add", "x bias", "s"),
        node("Softmax", "s", "y"),
    ]
    feeds = {"x": normal(4, 6), "mask": np.float32([0, 0, 0, 0, 1, 1])}
    model = saved(
        build([*nodes, node("Neg", "y", "z")], feeds, {"huge": np.float32(-1e9)}), tmp_path
    )
    Profiler(model).run(feeds, output="exact", dump=True)
    Profiler(model, precision="fp16", overflow="saturate").run(feeds, output="half", dump=True)
    result = cli("compare", "exact", "half", "--json").json
    assert (result["verdict"], result["passing"]) == ("match", ["bias", "s"])


@pytest.mark.parametrize(("error", "sudden"), [(0.02, False), (0.02, True), (0.004, True)])
def test_statistics_may_drift_but_not_jump(cli, example, error, sudden):
    count = len(example.rows)
    errors = [error * (at >= 20 if sudden else at / count) for at in range(count)]
    rows = [
        row._replace(values=row.values * np.float32(1 - e))
        for row, e in zip(example.rows, errors, strict=True)
    ]
    write_log(Path("right.log"), table_lines(example.rows) + FOOTER)
    write_log(Path("other.log"), table_lines(rows) + FOOTER)
    result = cli("compare", "right.log", "other.log", "--json").json
    assert result["first_divergence"] == (result["tensors"][20]["name"] if sudden else None)


@given(st.integers(1, 99), st.integers(0, 99), st.floats(-3, 3), st.floats(0, 2))
def test_statistics_never_show_more_error_than_there_is(size, seed, factor, noise):
    x = normal(size, seed=seed).astype(float)
    y = factor * x + noise * normal(size, seed=seed + 1)
    error, scale = gap(*(np.array(as_row(mean_std_of([side]))) for side in (x, y)))
    assert error <= np.sqrt(np.mean((x - y) ** 2)) + 1e-9
    assert scale == pytest.approx(np.sqrt(np.mean(x**2)))


def test_the_report_is_one_screen_and_keeps_names_as_text(compare_arrays):
    ours = {f"\x1b[2J[red]{'n' * 150}{at}" if at == 40 else f"t{at}": normal(9) for at in range(99)}
    theirs = {name: x * (1 + (at >= 40)) for at, (name, x) in enumerate(ours.items())}
    lines = compare_arrays(ours, theirs, "--min-snr", 30).out.splitlines()
    assert lines[0].startswith(r"diverged at \x1b[2J[red]n")
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 120
    assert len(compare_arrays(ours, theirs, "--all").out.splitlines()) > 99
