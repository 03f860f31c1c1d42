"""`compare` of two device profiles, or of two TransData stores."""

from pathlib import Path

import pytest

from tests.support.outside import data_file
from tests.support.profiles import write_iterations


def yolo(kind):
    names = ("baseline", "dflrewrite")
    return [data_file(f"ascend/profiles/yolo11n_pose_{x}_310b_{kind}.csv") for x in names]


def test_a_real_before_and_after(cli):
    result = cli("compare", *yolo("op_summary"))
    assert result.code == 0
    assert "16 to 14, and 4.09% to 2.94%" in result.out
    changes = cli("compare", *yolo("op_summary"), "--json").json
    assert (changes["verdict"], changes["added"]) == ("fewer", [])
    assert [x["shape"] for x in changes["removed"]] == [[1, 16, 4, 8400], [1, 1, 4, 8400]]
    assert changes["saved_us"] == pytest.approx(144.2, abs=0.05)
    back = cli("compare", *yolo("op_summary")[::-1], "--json").json
    assert (back["verdict"], back["added"]) == ("more", changes["removed"])


def test_totals_alone_say_so(cli):
    result = cli("compare", *yolo("op_statistic"))
    assert "16 to 14" in result.out
    assert "which conversions went is unknown" in result.out


def test_two_stores_show_what_a_fix_removed(cli):
    cli("transdata", "example:classifier", "--fix", "fixed.onnx", "-o", "before.zarr")
    cli("transdata", "fixed.onnx", "-o", "after.zarr")
    changes = cli("compare", "before.zarr", "after.zarr", "--json", "--html", "page.html").json
    assert (changes["count_before"], changes["count_after"]) == (7, 2)
    assert {"concat_0", "dense_0"} <= {x for row in changes["removed"] for x in row["causes"]}
    assert "Conversions: 7 to 2" in Path("page.html").read_text()
    profile = write_iterations(Path("op_summary.csv"), 1)
    cli("compare", "before.zarr", profile).assert_refused("host's times", "device's")
    cli("compare", profile, profile, "--min-snr", 30).assert_refused("--min-snr")
    cli("compare", profile, profile, "--junit", "a.xml").assert_refused("--junit")
