"""Every form of Paddle-Lite's log, and its folder of dumps."""

import math
import random
from pathlib import Path

import numpy as np
import pytest

from tensortap import Profiler, UserError
from tensortap.workflows.compare.command import compare
from tensortap.workflows.formats.lite_log import read_log
from tests.support.devices import (
    BANNER,
    FOOTER,
    device_rows,
    printed_names,
    table_lines,
    write_dump_folder,
    write_log,
    write_text_dump,
)
from tests.support.models import build, node, normal, saved
from tests.support.oracles import lite_statistics
from tests.support.outside import data_file

PREFIXES = [
    "[I  9/16 16: 2:46.597 ...path/program.cc:287 Run] ",
    "[2  9/16 16: 2:46.597 ...path/program.cc:287 Run] ",
    "I/Paddle-Lite: ",
    "I/Paddle-Lite(21287): ",
    "    ",
    "07-24 19:16:23.331 20563 20563 I Paddle-Lite: ",
    "2024-03-17 11:27:25.099 15982-16089 Paddle-Lite        com...ite.demo  I  ",
]
ROW = "relu:arm/float/NCHW {}:arm/float/NCHW {{1,4}} {}"


def pairs_of(result):
    return {tensor["other"]: tensor["name"] for tensor in result["tensors"]}


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_real_log_has_89_rows_and_matches_itself_under_a_prefix(cli, prefix):
    log = data_file("paddle/device_opencl_fp16.log")
    (table,) = read_log(log)
    assert (len(table.entries), table.precision) == (89, "fp16")
    assert (table.entries[2].shape, table.entries[2].statistics) == (
        (1, 16, 96, 96),
        (3.004641, 2.615369),
    )
    copy = write_log(Path("logcat.txt"), [prefix + line for line in log.read_text().splitlines()])
    result = cli("compare", log, copy, "--json")
    assert (result.code, result.json["verdict"]) == (0, "match")
    assert [t["snr_db"] for t in result.json["tensors"]] == ["inf"] * 88
    assert result.json["unmatched"] == {"reference": [], "other": []}
    assert result.json["skipped"]["other"] == ["dropout_0.tmp_1_reuse0"]


def test_a_fault_in_a_real_log_lasts_though_its_second_output_agrees(cli):
    log = data_file("paddle/device_opencl_fp16.log")
    Path("wrong.log").write_text(log.read_text().replace("0.192856 1.825643", "0.392856 1.825643"))
    result = cli("compare", log, "wrong.log", "--json")
    assert result.json["first_divergence"] == "save_infer_model/scale_0.tmp_0_reuse0"


def release_2_3(rows, kernels=True):
    for row in rows:
        shape = "{" + ",".join(map(str, row.values.shape)) + "}"
        if kernels:
            yield f"{PREFIXES[0]}>> Running kernel: {row.op}(X:a,Out:b) on Target arm float"
        mean = lite_statistics(row.values)[0]
        yield (
            f"{PREFIXES[0]}output name: {row.buffer}, dims: {shape}, precision: float16, "
            f"mean value: {mean:g} shape:{shape}"
        )


FORMS = {
    "one line for each output": lambda rows: list(release_2_3(rows)),
    "no kernel lines": lambda rows: list(release_2_3(rows, kernels=False)),
    "two runs without a table": lambda rows: list(release_2_3(rows)) * 2,
    "five columns": lambda rows: table_lines(rows, "", columns=2),
    "no suffix": lambda rows: table_lines(rows, ""),
    "reuse suffix": lambda rows: table_lines(rows) + FOOTER,
    "number suffix": lambda rows: table_lines(rows, "_{}", 1) + FOOTER,
    "collapsed": lambda rows: [" ".join(line.split()) for line in table_lines(rows)],
    "tabs and CRLF": lambda rows: ["\t".join(line.split()) + "\r" for line in table_lines(rows)],
    "blank lines": lambda rows: [f"{line}\n" for line in table_lines(rows)],
    "colours": lambda rows: [f"\x1b[32m{line}\x1b[0m" for line in table_lines(rows)],
    "other messages": lambda rows: [f"{line}\nD/View: a:b {{1}}" for line in table_lines(rows)],
    "no header": lambda rows: table_lines(rows)[2:],
    "two tables": lambda rows: (table_lines(rows) + FOOTER) * 2,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_pairs_every_row_with_its_true_tensor(example, tmp_path, form):
    log = write_log(tmp_path / "device.log", FORMS[form](example.rows))
    result = compare(example.store, log).to_dict()
    assert (result["verdict"], result["precision"]) == ("match", "fp16")
    names = [entry.name for entry in read_log(log)[-1].entries]
    truth = [(row.tensor, name) for row, name in zip(example.rows, names, strict=True)]
    assert sorted((t["name"], t["other"]) for t in result["tensors"]) == sorted(truth)


@pytest.mark.parametrize(
    ("names", "own"),
    [
        ("a_reuse0 b_reuse0 a_reuse1", [None, "b", None]),
        ("a.tmp_0_1 b.tmp_2_1 a.tmp_0_2", [None, "b.tmp_2", None]),
        ("a.tmp_0 b.tmp_2 a.tmp_0", [None, "b.tmp_2", None]),
        ("a.tmp_0 b.tmp_1", ["a.tmp_0", "b.tmp_1"]),
        ("conv:0_1 x/y_1", ["conv:0", "x/y"]),
    ],
)
def test_only_a_name_that_is_not_reused_is_the_tensors_own(tmp_path, names, own):
    lines = [ROW.format(name, "1.0 2.0 3.0") for name in names.split()]
    (table,) = read_log(write_log(tmp_path / "log", lines + FOOTER))
    assert [entry.own_name for entry in table.entries] == own


@pytest.mark.parametrize(
    ("cells", "statistics"),
    [
        ("2.500000 0.500000 99999.000000", (2.5, 0.5)),
        ("-333333333333.000000 -33333333333.000000 -33333333333.000000", None),
        ("-222222222222.000000 -22222222222.000000 -22222222222.000000", None),
        ("-111111111111.000000 -11111111111.000000 -11111111111.000000", None),
        ("-3333333.000000 -3333333.000000 -3333333.000000", None),
        ("-3333333.000000 1.000000 0.000000", (-3333333, 1)),
        ("unused unused unused", None),
        ("-inf -nan -nan(ind)", (-math.inf, math.nan)),
        ("-0.000000 0.000000 0.000000", (-0.0, 0)),
    ],
)
def test_placeholders_are_not_data(tmp_path, cells, statistics):
    (table,) = read_log(write_log(tmp_path / "log", [ROW.format("y", cells)]))
    np.testing.assert_equal(table.entries[0].statistics, statistics)


def test_a_placeholder_keeps_its_place_but_is_not_compared(example, tmp_path):
    lines = table_lines(example.rows)
    lines[-1] = lines[-1].rsplit(maxsplit=3)[0] + " -3333333.000000" * 3
    result = compare(example.store, write_log(tmp_path / "log", lines)).to_dict()
    assert (result["verdict"], result["skipped"]["reference"]) == (
        "match",
        [example.rows[-1].tensor],
    )


def test_a_log_of_placeholders_is_no_match(cli):
    lines = [ROW.format(name, "-111111111111.0 -11111111111.0 -11111111111.0") for name in "abc"]
    cli("compare", write_log(Path("log"), lines), "log").assert_refused("too few", "placeholders")


@pytest.mark.parametrize("columns", [2, 3])
def test_a_log_cut_anywhere_never_diverges(example, tmp_path, caplog, columns):
    text = "\n".join(table_lines(example.rows, columns=columns))
    truth = {
        n: row.tensor for n, row in zip(printed_names(example.rows), example.rows, strict=True)
    }
    for end in range(len(text) // 3, len(text), 191):
        (tmp_path / "log").write_text(text[:end])
        result = compare(example.store, tmp_path / "log").to_dict()
        assert result["verdict"] == "match"
        assert pairs_of(result).items() <= truth.items()
    assert "cut short" in caplog.text


def test_the_first_rows_alone_are_too_few_for_a_match(cli, example):
    write_log(Path("log"), table_lines(example.rows)[:5])
    cli("compare", example.store, "log").assert_refused("Only 3 of")


def test_the_table_of_the_same_model_is_chosen_and_another_can_be(cli, example):
    doubled = [row._replace(values=2 * row.values) for row in example.rows]
    stranger = [BANNER, ROW.format("y", "1.0 2.0 3.0")]
    write_log(Path("log"), table_lines(doubled) + table_lines(example.rows) + stranger)
    result = cli("compare", example.store, "log")
    assert (result.code, "holds 3 runs, and only number 2" in result.err) == (0, True)
    assert cli("compare", example.store, "log#1").code == 1
    cli("compare", example.store, "log#4").assert_refused("from 1 to 3")


def test_a_number_with_a_decimal_comma_is_refused(cli):
    write_log(Path("log"), [BANNER, ROW.format("y", "1,5 2,5 3,5")])
    cli("compare", "log", "log").assert_refused("line 2", "'1,5'")


@pytest.fixture
def small(tmp_path):
    """A run with its dump, and a device's rows of it."""
    nodes = [
        node("Conv", "x w", "a/conv", pads=[1] * 4),
        node("Clip", "a/conv low", "a/relu"),
        node("Conv", "a/relu w", "b", pads=[1] * 4),
        node("Add", "b a/relu", "c"),
        node("Conv", "c w", "d", pads=[1] * 4),
    ]
    feeds = {"x": normal(1, 3, 5, 6)}
    model = build(nodes, feeds, {"w": normal(3, 3, 3, 3), "low": np.float32(0)})
    Profiler(saved(model, tmp_path)).run(feeds, output=tmp_path / "run.zarr", dump=True)
    return device_rows(model, feeds)


def test_dumps_show_a_fault_that_statistics_cannot(cli, small):
    write_dump_folder(Path("right"), small)
    result = cli("compare", "run.zarr", "right", "--json").json
    assert (result["verdict"], [t["basis"] for t in result["tensors"]]) == ("match", ["values"] * 4)
    mirrored = [small[0], *(row._replace(values=row.values[..., ::-1]) for row in small[1:])]
    write_dump_folder(Path("wrong"), mirrored)
    assert cli("compare", "run.zarr", "wrong/precision_summary.log").code == 0
    assert cli("compare", "run.zarr", "wrong", "--json").json["first_divergence"] == "b"


@pytest.mark.parametrize("suffix", ["", "_1", "_reuse0"])
def test_dumps_without_their_table_match_by_name(cli, small, suffix):
    Path("dumps").mkdir()
    Path("dumps/notes.txt").write_text("from the phone")
    for row in small:
        write_text_dump(Path("dumps", f"{row.tensor.replace('/', '_')}{suffix}.txt"), row.values)
    result = cli("compare", "run.zarr", "dumps", "--json")
    assert (result.json["verdict"], result.json["precision"]) == ("match", "fp16")
    assert list(pairs_of(result.json).values()) == [row.tensor for row in small]
    assert "notes.txt" in result.err


@pytest.mark.parametrize(
    "damage",
    [
        lambda lines: lines[:-3],
        lambda lines: lines[:4] + lines[5:],
        lambda lines: [line.replace(".", ",") for line in lines],
    ],
)
def test_a_damaged_dump_is_refused(cli, small, damage):
    file = write_dump_folder(Path("dumps"), small) / "b_reuse0.txt"
    write_log(file, damage(file.read_text().splitlines()))
    cli("compare", "run.zarr", "dumps").assert_refused("b_reuse0.txt", "again")


@pytest.mark.parametrize("name", ["precision_summary.log", "b_reuse0.txt"])
def test_fuzzed_text_gives_a_result_or_a_message(small, tmp_path, name):
    file = write_dump_folder(tmp_path / "dumps", small) / name
    clean, chance, outcomes = file.read_bytes(), random.Random(0), set()
    fragments = [
        b"",
        b"\n",
        b" ",
        b"{",
        b"}",
        b",",
        b"-",
        b"9" * 30,
        b"nan",
        b"e999",
        b"\xff",
        b"[0]",
    ]
    for _ in range(60):
        text = bytearray(clean)
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text))
            text[at : at + chance.randint(0, 3)] = chance.choice(fragments)
        file.write_bytes(text)
        try:
            outcomes.add(compare(tmp_path / "run.zarr", file.parent).verdict)
        except UserError:
            outcomes.add("refused")
    assert {"match", "refused"} <= outcomes
