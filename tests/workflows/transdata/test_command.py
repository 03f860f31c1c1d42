"""The `transdata` command, on profiles, stored runs and models."""

import numpy as np
import onnx
import pytest

from tensortap.workflows.output.html.conversions import transdata_page
from tensortap.workflows.transdata.command import open_transdata, transdata
from tests.support.models import build, node, normal, saved
from tests.support.outside import data_file
from tests.support.profiles import HEADER, as_csv, task_rows, write_iterations

YUNET, YUNET_PROFILE = (
    "ascend/yunet_s_640_640.onnx",
    "ascend/profiles/yunet_310b_op_summary_7cols.csv",
)


@pytest.fixture
def profile(tmp_path):
    return write_iterations(tmp_path / "op_summary.csv", 1)


@pytest.fixture
def model(tmp_path):
    nodes = [
        node("Conv", "x w", "a", name="conv_a"),
        node("LogSoftmax", "a", "b", name="culprit"),
        node("Conv", "b w", "y", name="conv_b"),
    ]
    return saved(build(nodes, {"x": [1, 32, "h", 8]}, {"w": normal(32, 32, 1, 1)}), tmp_path)


def test_a_profile_lands_in_the_four_categories(cli, profile):
    summary = cli("transdata", profile, "--json").json
    assert (summary["time_source"], summary["percent"]) == ("device", 4.03125)
    assert [(r["category"], r["cause"], r["guessed"]) for r in summary["conversions"]] == [
        ("Other_Transform", "conv_a", True),
        ("Ops_Not_Support_Heavy_Format", "norm", True),
        ("Other_Transform", "conv_b", True),
        ("Transform_Between_5HD_And_NZ", "trans_TransData_9/product", True),
        ("Transform_Between_5HD_And_NZ", "trans_TransData_9/product", True),
        ("Reshape_Ops_Interrupts_Format", "reshape before scores", True),
    ]
    assert {row["bytes"] for row in summary["conversions"]} == {2 * 2048 * 2}
    assert [saving["duration_us"] for saving in summary["ranking"]] == [31.125, 25, 14]


def test_each_conversion_that_the_ranking_counts_names_that_cause(cli, profile):
    summary = cli("transdata", profile, "--json").json
    returning, best = summary["conversions"][2], summary["ranking"][0]
    assert (returning["cause"], returning["reason"]) == ("conv_b", "entry")
    assert returning["undoes"] == {k: best[k] for k in ("cause", "cause_op", "reason", "guessed")}
    sections = transdata_page(transdata(profile)._summary).sections
    savings, rows = (section.table.entries for section in sections[-2:])
    printed = " ".join(cli("transdata", profile).out.split())
    for saving, count in zip(savings, (2, 2, 1), strict=True):
        assert sum(row["because"].startswith(saving["because"]) for row in rows) == count
        assert printed.count(f"because {saving['because']}") == saving["count"] == count


def test_the_text_has_the_vendors_lines(cli, profile):
    lines = cli("transdata", profile).out.splitlines()
    expected = [
        "Total time of TransData task is 80.625000(us), accounted for 4.031250% "
        "of the total Tasks.",
        "Identifications of TransData operators: Classification of transdata operators",
        "Type of TransData[Ops_Not_Support_Heavy_Format] accounted for 1.006250% "
        "of the total time.",
        "Op Name: trans_TransData_1; Task Duration(us): 20.125000; Input Formats: NC1HWC0; "
        "Output Formats: NCHW;",
        "   {1,32,8,8}, 8.2 kB moved, because norm (InstanceNorm) cannot take the format (a guess)",
        "Recommendations of Ops_Not_Support_Heavy_Format",
    ]
    assert [line for line in lines if line in expected] == expected
    assert lines[lines.index(expected[-1]) + 1].startswith("1. ")


def test_many_runs_of_a_conversion_share_a_line(cli, tmp_path):
    out = cli("transdata", write_iterations(tmp_path / "long.csv", 100)).out
    assert out.count("Op Name:") == out.count("100 runs") == 6
    assert "trans_TransData_0; Task Duration(us): 1050.000000;" in out


def test_a_name_cannot_reach_the_terminal_as_control_codes(cli, tmp_path):
    (tmp_path / "p.csv").write_text(as_csv(task_rows()).replace("trans_", "\x1b[2J"))
    out = cli("transdata", "p.csv").out
    assert "\\x1b[2JTransData_1" in out
    assert "\x1b" not in out


def test_without_formats_it_says_how_to_collect_them(cli, tmp_path):
    (tmp_path / "p.csv").write_text(as_csv([row[:7] for row in task_rows()], HEADER[:7]))
    out = cli("transdata", "p.csv").out
    assert "4.031250%" in out
    assert "Level1" in out
    assert "Type of TransData" not in out


def test_a_summary_is_stored_and_read_again(cli, profile):
    fresh = cli("transdata", profile, "-o", "t.zarr", "--json").json
    assert cli("transdata", "t.zarr", "--json").json == open_transdata("t.zarr").to_dict() == fresh
    assert cli("transdata", "t.zarr").out == cli("transdata", profile).out
    cli("transdata", profile, "-o", "t.zarr").assert_refused("--overwrite")
    assert cli("transdata", profile, "-o", "t.zarr", "--overwrite").code == 0


def test_a_profile_run_prints_and_stores_both_summaries(cli, model):
    command = ("profile", model, "--shape", "x=1,32,8,8", "--target", "ascend310")
    out = cli(*command, "-o", "run.zarr").out
    assert out.index("ave_grow_rate") < out.index("Total time of TransData") < out.index("host's")
    assert cli("show", "run.zarr").out == out
    stored = cli("show", "run.zarr", "--json").json
    assert cli("transdata", "run.zarr", "--json").json == {
        "format_version": 1,
        **stored["transdata"],
    }
    times = [row["time_us"] for row in stored["tensors"]]
    assert stored["transdata"]["total_us"] == pytest.approx(sum(times))
    assert "Total time" not in cli("show", "run.zarr", "--format", "csv").out


def test_a_model_is_emulated(cli, model):
    np.save("x.npy", normal(1, 32, 5, 8))
    summary = cli("transdata", model, "-i", "x=x.npy", "--json").json
    assert summary["time_source"] == "host"
    assert [row["shape"] for row in summary["conversions"]] == [[1, 32, 5, 8]] * 4
    assert summary["ranking"][0]["cause"] == "culprit"
    plain = cli("transdata", model, "-i", "x=x.npy", "--target", "host", "--json").json
    assert (plain["percent"], plain["conversions"]) == (0, [])


def test_the_example_pads_its_image_to_a_block_of_channels():
    summary = transdata("example:segmenter").to_dict()
    image = summary["conversions"][0]
    assert (image["reason"], image["bytes"]) == ("image", (4 + 16) * 192 * 192 * 2)
    assert "AIPP" in summary["categories"]["Other_Transform"]["advice"][0]


def test_what_the_model_does_not_explain_stays_a_guess(cli, profile, model):
    result = cli("transdata", profile, "--model", model, "--shape", "x=1,32,8,8", "--json")
    rows = result.json["conversions"]
    assert (rows[1]["cause"], rows[1]["duration_us"]) == ("culprit", 20.125)
    assert [row["guessed"] for row in rows] == [False] * 4 + [True] * 2
    assert "4 of the 6" in result.err


def test_yunets_times_are_joined_to_its_own_layers():
    alone = transdata(data_file(YUNET_PROFILE)).to_dict()
    joined = transdata(data_file(YUNET_PROFILE), model=data_file(YUNET)).to_dict()
    nodes = onnx.load(data_file(YUNET)).graph.node
    readers = {name: node.name for node in nodes for name in node.input}
    follows = {node.name: readers.get(node.output[0]) for node in nodes}
    # In the real profile each conversion directly follows the convolution whose result it reads.
    names = [line.split(",")[0] for line in data_file(YUNET_PROFILE).read_text().splitlines()]
    for row in joined["conversions"][1:]:
        assert row["cause"] == follows[names[names.index(row["name"]) - 1]]
    assert not any(row["guessed"] for row in joined["conversions"])
    assert joined["categories"] == alone["categories"]
    assert (joined["time_source"], joined["percent"]) == ("device", alone["percent"])


def test_options_that_do_not_apply_are_refused(cli, profile, model):
    cli("transdata", model, "--model", model).assert_refused("--model")
    cli("transdata", profile, "--target", "ascend910b").assert_refused("--target", "--model")
    cli("profile", model, "--shape", "x=1,32,8,8", "-o", "host.zarr")
    cli("transdata", "host.zarr").assert_refused("no conversions", "--target ascend310")
