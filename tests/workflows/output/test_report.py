import copy
import html
import itertools
import json
import math
import random
import re
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tensortap import Profiler, UserError, open_run
from tensortap.ops.formats.floats import FP16
from tensortap.pipeline.store.reader import read_summary
from tensortap.pipeline.store.writer import write_summary
from tensortap.workflows.batch.result import open_batch
from tensortap.workflows.diagnose.command import diagnose
from tensortap.workflows.diagnose.result import open_diagnosis
from tensortap.workflows.output.html.batch import batch_page
from tensortap.workflows.output.html.costs import live_bytes
from tensortap.workflows.output.html.diagnosis import diagnosis_page
from tensortap.workflows.output.html.histograms import Histogram
from tensortap.workflows.output.html.plots import RED, Track
from tensortap.workflows.output.html.profile import profile_entries, profile_page
from tensortap.workflows.output.html.publish import report
from tests.support import heads
from tests.support.faults import named
from tests.support.models import build, normal, saved
from tests.workflows.output.conftest import FEEDS, IMAGE, MATH, SCRIPT

MODEL = f"{IMAGE}.onnx"
HEADLINES = {
    "profile": f"In fp16, {MODEL} has NaN or infinity in 3 tensors, first in {IMAGE}.",
    "reference": f"In fp32, {MODEL} has no NaN or infinity, but reaches the limit of fp16 in "
    f"1 tensor, first in {IMAGE}.",
    "diagnosis": f"{MODEL} is degraded in fp16 by overflow, and keeping 2 layers in float32 "
    "fixes it.",
    "batch": f"In fp16, {MODEL} is degraded on 1 of 2 samples, worst on {IMAGE}.npz; "
    "1 more failed.",
    "transdata": f"Layout conversions take 4.0% of the device's time, 1.6% because {SCRIPT} "
    "(InstanceNorm) cannot take the format (a guess).",
}


def texts(path, tag):
    return [html.unescape(x) for x in re.findall(f"<{tag}>(.*?)</{tag}>", path.read_text())]


@pytest.mark.parametrize("kind", HEADLINES)
def test_a_report_opens_with_its_verdict(kind, stores, cli, tmp_path):
    result = cli("report", stores / kind, "-o", "page.html", "--json")
    assert result.json == {"path": "page.html", "headline": HEADLINES[kind]}
    assert texts(tmp_path / "page.html", "h1") == [HEADLINES[kind]]


def test_samples_that_failed_are_on_every_page_over_a_dataset(stores, cli, tmp_path):
    model, data = stores / MODEL, ("--dataset", stores / "data")
    assert cli("compare", model, model, *data, "--html", "compare.html").code == 1
    assert cli("diagnose", model, *data, "--precision", "bf16", "-o", "run").code == 1
    cli("report", "run", "-o", "diagnosis.html")
    for page in (tmp_path / "compare.html", tmp_path / "diagnosis.html"):
        assert texts(page, "h1")[0].endswith(". 1 sample could not be judged.")
        assert '<header class="good">' not in page.read_text()
        assert "broken.npz" in page.read_text()


def test_a_diagnosis_names_the_lost_part_at_the_top(tmp_path):
    found = diagnose(saved(heads.head(vanishing=True), tmp_path), heads.FEEDS)
    note, scope = diagnosis_page(found._summary).notes
    assert scope.startswith("This covers storage only.")
    assert note.endswith("channels 4 to 6 of y (scores) are all zero")


def test_healthy_tensors_under_a_bad_verdict_against_a_reference_are_explained(tmp_path):
    original = saved(heads.head(), tmp_path)
    changed = saved(heads.head(weights={"size": np.float32(9)}), tmp_path, "changed.onnx")
    page = diagnosis_page(diagnose(changed, heads.FEEDS, reference=original)._summary)
    errors = next(section for section in page.sections if section.title.startswith("Error"))
    assert page.headline.tone == "bad"
    assert min(row["snr_db"] for row in page.sections[-1].table.entries) > 40
    assert "Only the outputs are judged against model.onnx" in errors.caption


def test_the_peak_in_a_profiles_header_is_in_its_table(stores):
    page = profile_page(open_run(stores / "reference")._summary, None)
    table = page.sections[-1].table
    (peak,) = (field for field in table.fields if field.title == "Peak")
    expected = f"{np.abs(FEEDS['x']).max() * 60_000:,.0f}"
    assert page.key_numbers["Largest finite peak"] == peak.text(table.entries[1]) == expected


def test_an_older_batch_with_a_poor_output_is_not_called_good(stores):
    stored = open_batch(stores / "batch")._summary
    summary = replace(stored, non_finite_samples=0, headroom=2, failed=[], verdict=None)
    assert batch_page(replace(summary, output_snr_db=60)).headline.tone == "good"
    tone, sentence = batch_page(replace(summary, output_snr_db=3)).headline
    assert (tone, sentence.rpartition(", ")[2]) == ("warn", "but an output falls to 3.0 dB.")


@pytest.mark.parametrize(
    "command",
    [
        *(["show", kind] for kind in ("profile", "batch", "transdata")),
        *(["show", "profile", "--format", form] for form in ("lite", "csv")),
        ["compare", "reference", "profile", "--all"],
    ],
)
def test_names_stay_text_in_a_terminal_too(command, stores, cli, monkeypatch):
    monkeypatch.chdir(stores)
    printed = cli(*command).out
    assert "\x1b" not in printed
    assert "$$x^2$$" in printed


def test_a_fresh_run_on_a_device_target_has_every_section_but_histograms(tmp_path):
    report(Profiler("example:segmenter", target="ascend310").run({}), tmp_path / "page.html")
    titles = texts(tmp_path / "page.html", "h2")
    assert titles[:5] == [
        "Range against fp16",
        "Verdict",
        "Memory",
        "Time per layer",
        "Conversions by category",
    ]
    assert titles[-2:] == ["Conversions", "Tensors"]


def test_a_healthy_diagnosis_shows_its_warnings(tmp_path):
    report(diagnose("example:segmenter", precision="bf16"), tmp_path / "page.html")
    assert "is ok in bf16" in texts(tmp_path / "page.html", "h1")[0]
    assert "Filled inputs" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "x",
    [
        np.zeros(3, "f4"),
        np.zeros(0, "f4"),
        np.full(3, np.nan, "f4"),
        np.arange(3),
        np.array([1e300]),
    ],
)
def test_runs_with_nothing_to_plot(x, tmp_path):
    model = saved(build([named("Neg", ["x"], "y")], {"x": x}), tmp_path)
    run = Profiler(model).run({"x": x}, output=tmp_path / "run", dump=True)
    for name, result in (("run.html", run), ("diagnosis.html", diagnose(model, {"x": x}))):
        report(result, tmp_path / name)
        assert texts(tmp_path / name, "h2")[-1] == "Tensors"


def test_the_cause_is_marked_at_its_layer_and_its_true_peak_is_drawn(stores):
    sections = diagnosis_page(open_diagnosis(str(stores / "diagnosis"))._summary).sections
    (plot,) = next(section.plots for section in sections if section.title.startswith("Range"))
    assert plot.renderers[0].data_source.data["x"] == [1]
    (over,) = (item for item in plot.legend.items if "limit" in item.label.value)
    peak = np.abs(FEEDS["x"]).max() * 60_000
    assert over.renderers[0].data_source.data["y"] == pytest.approx([peak])


def test_each_flagged_tensor_that_was_dumped_has_a_histogram(stores, tmp_path):
    def flagged(run):
        return profile_page(run._summary, run.store).sections[1]

    run = open_run(stores / "profile")
    found = {histogram.name: histogram.inf for histogram in flagged(run).histograms}
    assert found == {name: np.isinf(run.tensor(name)).sum() for name in (IMAGE, SCRIPT, "y")}
    undumped = flagged(Profiler(stores / MODEL, precision="fp16").run(FEEDS))
    assert not undumped.histograms
    assert "--dump" in undumped.caption


@given(arrays(st.sampled_from(["f2", "f4", "f8", "i8"]), st.integers(0, 40)), st.integers(1, 4))
def test_a_histogram_counts_every_value_once(values, chunks):
    found = Histogram.of("t", FP16, np.array_split(values, chunks))
    sizes = [abs(float(x)) for x in values if x and math.isfinite(x)]
    assert found.octaves == Counter(math.frexp(size)[1] - 1 for size in sizes)
    assert found.finite + found.inf + found.nan == values.size
    assert all(0 <= bar.left < bar.left + bar.width <= 1 for bar in found.bars)


def test_the_memory_curve_sums_what_is_live(stores):
    entries = profile_entries(open_run(stores / "reference")._summary)
    assert list(live_bytes(Track(entries)) / FEEDS["x"].nbytes) == [1, 2, 3, 3]


def test_the_overlay_gives_the_snr_and_marks_the_cause(stores, cli, tmp_path):
    assert cli("report", stores / "diagnosis", "-o", "overlay.json").code == 0
    overlay = json.loads((tmp_path / "overlay.json").read_text(), parse_constant=pytest.fail)
    exact = FEEDS["x"].astype("f8")
    snr = 10 * np.log10((exact**2).sum() / ((exact - exact.astype("f2")) ** 2).sum())
    assert overlay["results"][MATH] == {"value": pytest.approx(snr)}
    assert overlay["results"][IMAGE] == {"value": "cause 1", "bgColor": RED, "textColor": "#ffffff"}
    assert [stop["stop"] for stop in overlay["gradient"]] == [0, 1]


@pytest.mark.parametrize("kind", ["reference", "batch"])
def test_other_overlays_give_the_peak(kind, stores, tmp_path):
    report(stores / kind, tmp_path / "overlay.json")
    results = json.loads((tmp_path / "overlay.json").read_text())["results"]
    assert results[MATH] == {"value": pytest.approx(np.abs(FEEDS["x"]).max())}
    assert results[IMAGE]["bgColor"] == RED


def test_a_notebook_shows_the_ends_and_the_flagged_rows_as_text(tmp_path):
    names = ["x", *(IMAGE if n == 15 else f"t{n}" for n in range(30))]
    nodes = [named("Neg", [source], name) for source, name in itertools.pairwise(names)]
    nodes[15:17] = named("Div", ["t14", "zero"], IMAGE), named("Tanh", [IMAGE], "t16")
    model = saved(build(nodes, {"x": normal(4)}, {"zero": np.float32(0)}), tmp_path)
    markup = Profiler(model).run({})._repr_html_()
    assert "<img" not in markup
    cells = [html.unescape(cell) for cell in re.findall("<td.*?>(.*?)</td>", markup)]
    shown = [cell for cell in cells if cell in names or cell.endswith("more")]
    assert shown == [*names[1:6], "10 more", IMAGE, "9 more", *names[-5:]]


def test_mistakes_are_refused_and_nothing_is_lost(stores, cli, tmp_path):
    run, mine = stores / "profile", tmp_path / "mine.html"
    mine.write_text("mine")
    cli("report", run, "-o", mine).assert_refused("--overwrite")
    cli("compare", run, run, "--html", mine).assert_refused("--overwrite")
    cli("report", run, "-o", "page.pdf").assert_refused(".html")
    cli("report", run, "-o", "absent/page.html").assert_refused("not a writable folder")
    cli("report", stores / MODEL, "-o", "page.html").assert_refused("not a tensortap store")
    cli("report", stores / "transdata", "-o", "page.json").assert_refused("no tensors")
    cli("report", stores / "jobs", "-o", "page.json").assert_refused("one job")
    assert (list(tmp_path.iterdir()), mine.read_text()) == ([mine], "mine")
    assert cli("compare", run, run, "--html", mine, "--overwrite").code == 0
    assert texts(mine, "h1") == ["profile matches profile."]


def test_an_overlay_never_replaces_the_stores_own_metadata(stores, cli, tmp_path):
    run = shutil.copytree(stores / "profile", tmp_path / "run")
    cli("report", run, "-o", run / "zarr.json", "--overwrite").assert_refused("store")
    assert open_run(run).to_dict() == open_run(stores / "profile").to_dict()


@pytest.mark.parametrize("kind", ["profile", "diagnosis", "batch", "transdata"])
def test_a_damaged_summary_gives_a_page_or_a_refusal(kind, stores, tmp_path):
    draw, intact = random.Random(0), read_summary(str(stores / kind), kind)
    for _ in range(10):
        holder = summary = copy.deepcopy(intact)
        while True:
            key = draw.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (isinstance(holder[key], dict | list) and holder[key]):
                break
            holder = holder[key]
        holder[key] = draw.choice([None, "", "nan", [], {}, -1, 10**12])
        write_summary(str(tmp_path / "run"), kind, summary, overwrite=True)
        try:
            report(tmp_path / "run", tmp_path / "page.html", overwrite=True)
        except UserError as error:
            assert "damaged" in str(error)
        else:
            assert texts(tmp_path / "page.html", "h1")
