"""A comparison as JUnit XML, which CI systems show: a test case for each output."""

from pathlib import Path
from xml.etree import ElementTree

from tensortap.pipeline.store.atomic import replacing
from tensortap.workflows.compare.result import Comparison
from tensortap.workflows.output.text.comparison import divergence_lines
from tensortap.workflows.output.text.verdict import output_state
from tensortap.workflows.text import printable


def write_junit(comparison: Comparison, path: Path) -> None:
    summary, first, (ours, theirs) = (
        comparison._summary,
        comparison._verdict.first,
        comparison._sides,
    )
    cases = [(f"output {x.name}", "failure", not x.ok and output_state(x)) for x in summary.outputs]
    cases.append(
        ("no lasting divergence", "failure", " ".join(divergence_lines(first)) if first else "")
    )
    cases += [(f"sample {failure.sample}", "error", failure.error) for failure in summary.failed]
    suite = ElementTree.Element("testsuite", name=printable(f"{theirs.label} against {ours.label}"))
    for name, kind, problem in cases:
        case = ElementTree.SubElement(
            suite, "testcase", name=printable(name), classname="tensortap"
        )
        if problem:
            ElementTree.SubElement(case, kind, message=printable(problem)).text = printable(problem)
    suite.set("tests", str(len(cases)))
    for kind in ("failure", "error"):
        suite.set(f"{kind}s", str(len(suite.findall(f"*/{kind}"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    with replacing(path) as draft:
        ElementTree.ElementTree(root).write(draft, "utf-8", xml_declaration=True)
