"""Opens each kind of report in headless Chromium, with the network off."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from tensortap import Profiler, Run, open_run
from tensortap.workflows.output.html.publish import report
from tests.support.batches import eventually
from tests.support.faults import overflow
from tests.support.models import build, node, saved
from tests.support.services import browser
from tests.workflows.output.conftest import FEEDS, IMAGE, MATH, SCRIPT, SHOWN_MATH

_WATCH = """
window.problems = [];
console.error = console.warn = window.alert = (...words) => problems.push(words.join(" "));
for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"])
  addEventListener(kind, (e) => problems.push(`${kind} ${e.message ?? e.reason}`), true);
window.everything = (root = document) => [...root.querySelectorAll("*")]
  .flatMap((element) => [element, ...(element.shadowRoot ? everything(element.shadowRoot) : [])]);
window.table = () => [...document.querySelectorAll(".table")].at(-1);
"""
_TOOLTIPS = "everything().filter(e => e.matches('[data-value]')).map(e => e.textContent)"


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with browser(tmp_path_factory.mktemp("browser")) as tab:
        tab.call("Page.enable")
        tab.call("Page.addScriptToEvaluateOnNewDocument", source=_WATCH)
        tab.call("Network.enable")
        speeds = {"latency": 0, "downloadThroughput": 0, "uploadThroughput": 0}
        tab.call("Network.emulateNetworkConditions", offline=True, **speeds)
        yield tab


def visit(tab, path, width=1200):
    screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    tab.call("Emulation.setDeviceMetricsOverride", **screen)
    tab.call("Page.navigate", url=path.as_uri())
    drawn = f"location.href == '{path.as_uri()}' && Bokeh.documents[0].is_idle"
    eventually(lambda: tab.value(drawn) or tab.value("problems.length"))
    assert tab.value("problems") == []


def column(tab, title):
    titles = tab.value("[...table().querySelectorAll('th')].map(th => th.textContent)")
    cell = f"row.cells[{titles.index(title)}].textContent"
    return tab.value(f"[...table().querySelector('tbody').rows].map(row => {cell})")


def type_filter(tab, text):
    tab.value("{ const box = table().querySelector('input'); box.focus(); box.select() }")
    tab.call("Input.insertText", text=text)


def sort_by(tab, title):
    tab.value(f"[...table().querySelectorAll('th')].find(h => h.innerText == '{title}').click()")


def box_of(tab, element):
    return tab.value(f"{element}?.getBoundingClientRect().toJSON()")


def copied(tab, path):
    """Clicks the first Copy button, and pastes into a new field."""
    visit(tab, path)
    button = "document.querySelector('.command button')"
    tab.value(f"{button}.scrollIntoView()")
    box = box_of(tab, button)
    click = {"x": box["x"] + 5, "y": box["y"] + 5, "button": "left", "clickCount": 1}
    for kind in ("mousePressed", "mouseReleased"):
        tab.call("Input.dispatchMouseEvent", type=kind, **click)
    tab.shows("Copied", f"{button}.textContent")
    tab.value("document.body.appendChild(document.createElement('textarea')).focus()")
    tab.call("Input.dispatchKeyEvent", type="keyDown", commands=["paste"])
    return eventually(lambda: tab.value("document.activeElement.value"))


def arguments_from_a_shell(command):
    """What Bash gives to `tensortap`."""
    script = f"tensortap() {{ printf '%s\\0' \"$@\"; }}\n{command}"
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
    return done.stdout.split("\0")[:-1]


def tooltips(tab):
    """What they say as the pointer crosses the first plot."""
    tab.value("document.querySelector('.plot').scrollIntoView()")
    box = tab.value("document.querySelector('.plot').getBoundingClientRect().toJSON()")
    for x in range(250, 1150, 200):
        for y in range(25, 150, 36):
            tab.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=box["top"] + y)
            yield from tab.value(_TOOLTIPS)


@pytest.mark.parametrize(
    ("kind", "plots"),
    [("profile", 4), ("diagnosis", 2), ("batch", 2), ("jobs", 3), ("transdata", 1), ("compare", 1)],
)
def test_a_report_works_offline_and_shows_names_as_text(kind, plots, stores, tab, cli, tmp_path):
    path, title = tmp_path / "page.html", "Conversion" if kind == "transdata" else "Tensor"
    if kind == "compare":
        assert cli("compare", stores / "reference", stores / "profile", "--html", path).code == 1
    else:
        assert cli("report", stores / kind, "-o", path).code == 0
    visit(tab, path)
    assert tab.value("document.querySelectorAll('.plot .bk-Figure').length") == plots
    assert {IMAGE, SHOWN_MATH} < set(column(tab, title))
    assert SCRIPT in tab.value("table().innerText")

    unseen = {IMAGE, SHOWN_MATH}
    eventually(lambda: unseen.difference_update(tooltips(tab)) or not unseen, seconds=30)

    type_filter(tab, "ONERROR <img")
    assert column(tab, title) == [IMAGE]
    assert tab.value("everything().filter(e => e.matches('img')).length") == 0
    assert tab.value("performance.getEntriesByType('resource').length") == 0
    assert tab.value("problems") == []


def test_a_table_of_5000_rows_is_built_as_it_is_scrolled_and_sorts_whole(stores, tab, tmp_path):
    summary = open_run(stores / "reference")._summary
    means = [float("nan"), float("inf"), *(n * 37 % 4998 - 100.0 for n in range(4998))]
    rows = tuple(
        replace(summary.tensors[0], name=f"t{n}", mean=mean, live=(n, n), nan=int(n == 4321))
        for n, mean in enumerate(means)
    )
    report(Run(replace(summary, tensors=rows), None), tmp_path / "long.html")
    visit(tab, tmp_path / "long.html")
    assert column(tab, "Tensor") == [f"t{n}" for n in range(100)]
    tab.value("table().querySelector('.rows').scrollTop = 1e6")
    eventually(lambda: len(column(tab, "Tensor")) > 100)

    sort_by(tab, "Mean")
    assert column(tab, "Mean")[:3] == ["-100", "-99", "-98"]
    tab.value("table().querySelector('[aria-sort]').click()")
    assert column(tab, "Mean")[:3] == ["∞", "4,897", "4,896"]
    sort_by(tab, "Tensor")
    type_filter(tab, "t499")
    assert column(tab, "Tensor") == ["t499", *(f"t499{n}" for n in range(10))]
    type_filter(tab, " ")
    tab.value("table().querySelector('[type=checkbox]').click()")
    assert column(tab, "Tensor") == ["t4321"]
    assert tab.value("table().querySelector('output').value") == "1 of 5,000 rows"
    assert tab.value("problems") == []


def test_copied_commands_run_in_a_shell(tab, cli, tmp_path):
    names = [MATH, "-up  `a` [0]*,\tb\n", "层\u3000!\\", "y"]
    (first, weights, _), (second, more, _) = overflow("x", "a"), overflow("a", "y")
    for layer, name in zip(first + second, names, strict=True):
        layer.name = name
    model = saved(build(first + second, FEEDS, weights | more), tmp_path, "Bo's model.onnx")
    sample = tmp_path / "data" / "at 9\u202fAM $(x).npz"
    sample.parent.mkdir()
    np.savez(sample, **FEEDS)

    def pasted(*command, after=""):
        cli(*command, "-o", command[0])
        report(command[0], f"{command[0]}.html")
        return arguments_from_a_shell(after + copied(tab, tmp_path / f"{command[0]}.html"))

    flags = pasted("diagnose", model, "-i", sample, after="tensortap ")
    assert sorted(flags[1::2]) == sorted(names)
    diagnose = pasted("profile", model, "-i", sample, "--precision", "fp16", *flags)
    assert cli(*diagnose, "-i", sample).out.startswith("ok")
    profile = pasted("batch", model, sample.parent, "--precision", "fp16")
    overflowed = cli(*profile, "--json").json["tensors"][0]["inf"]
    assert overflowed == (np.abs(FEEDS["x"].astype("f2").astype("f4")) * 60_000 >= 65_520).sum()


@pytest.fixture(scope="module")
def long_names(tmp_path_factory):
    """The page of a layer with many outputs, whose names are wider than any window."""
    folder, names = tmp_path_factory.mktemp("long"), [f"{'encoder_' * 25}{n}" for n in range(16)]
    split = node("Split", "x", names, axis=1, num_outputs=len(names))
    model = saved(build([split, node("Sum", names, "y")], FEEDS), folder)
    report(Profiler(model).run(FEEDS), folder / "page.html")
    return folder / "page.html"


@pytest.mark.parametrize("width", [640, 1280])
def test_tooltips_stay_in_the_window(width, long_names, tab):
    visit(tab, long_names, width)
    plot, tooltip = (
        box_of(tab, "document.querySelector('.plot')"),
        "document.querySelector('.bk-Tooltip')",
    )
    for share in (0.3, 0.5, 0.6, 0.8):
        tab.call("Input.dispatchMouseEvent", type="mouseMoved", x=0, y=0)
        eventually(lambda: not box_of(tab, tooltip))
        tab.call("Input.dispatchMouseEvent", type="mouseMoved", x=share * width, y=plot["y"] + 120)
        box = eventually(lambda: box_of(tab, tooltip))
        assert 0 <= box["left"] < box["right"] <= width
        assert 0 <= box["top"] < box["bottom"] <= 900
        assert tab.value(f"{tooltip}.scrollWidth") <= box["width"]


def test_a_narrow_table_keeps_its_names_in_view(long_names, tab):
    visit(tab, long_names, 640)
    tab.value("table().scrollIntoView(); table().querySelector('.rows').scrollLeft = 1e4")
    assert tab.value("table().querySelector('.rows').scrollLeft") > 200
    row = box_of(tab, "table().querySelector('tbody tr')")
    assert tab.value(f"document.elementFromPoint(40, {row['y'] + 9}).innerText").startswith("enc")


def test_after_back_the_filter_agrees_with_the_rows(long_names, tab):
    visit(tab, long_names)
    type_filter(tab, "Sum")
    tab.value("table().querySelector('[type=checkbox]').click()")
    tab.value("addEventListener('unload', () => {})")  # so that the page is loaded anew
    tab.call("Page.navigate", url="about:blank")
    tab.shows("about:blank", "location.href")
    tab.value("history.back()")
    eventually(lambda: tab.value("Bokeh.documents[0].is_idle"))
    controls = tab.value("[...table().querySelectorAll('input')].map(e => e.checked || e.value)")
    assert (controls, len(column(tab, "Tensor"))) in ((["", "on"], 17), (["Sum", True], 0))
