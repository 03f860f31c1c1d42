"""Opens each kind of report in headless Chromium, with the network off."""

from dataclasses import replace

import pytest

from tensortap import Run, open_run
from tensortap.workflows.output.html.publish import report
from tests.support.batches import eventually
from tests.support.services import browser
from tests.workflows.output.conftest import IMAGE, SCRIPT, SHOWN_MATH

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
        screen = {"width": 1200, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        tab.call("Emulation.setDeviceMetricsOverride", **screen)
        yield tab


def visit(tab, path):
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
    assert tab.value("navigator.onLine") is False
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
