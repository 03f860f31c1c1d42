"""The text of `tensortap ops`."""

import textwrap
from collections import defaultdict

from tensortap.workflows.operators import Operator, OperatorList
from tensortap.workflows.render.text import printable


def operator_text(result: OperatorList, width: int) -> str:
    lines = _catalogue(result, width) if result.model is None else _model_table(result)
    return "".join(f"{printable(line)}\n" for line in lines)


def _runs_on(operator: Operator) -> str:
    if not operator.supported:
        return "not supported"
    return "own kernel" if operator.native else "onnx.reference"


def _catalogue(result: OperatorList, width: int) -> list[str]:
    groups = defaultdict[tuple[str, str], list[str]](list)
    for operator in sorted(result.operators, key=lambda o: (o.domain, not o.native)):
        groups[operator.domain, _runs_on(operator)].append(operator.op)
    lines = []
    for (domain, runs_on), names in groups.items():
        wrapped = textwrap.wrap(" ".join(names), width - 2, break_long_words=False)
        lines += [f"{domain}, {runs_on} ({len(names)})", *(f"  {line}" for line in wrapped), ""]
    return lines[:-1]


def _model_table(result: OperatorList) -> list[str]:
    rows = [("Operator", "Domain", "Layers", "Runs on", "First layer")]
    rows += [
        (printable(o.op), printable(o.domain), str(o.layers), _runs_on(o), o.first_layer or "")
        for o in result.operators
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if missing := [operator for operator in result.operators if not operator.supported]:
        verdict = (
            f"{len(missing)} operator(s) cannot be run. "
            "Register each with tensortap.register_op, and pass that module with --plugin."
        )
    elif slow := sum(o.layers or 0 for o in result.operators if not o.native):
        verdict = f"Every operator can be run; {slow} layer(s) run whole, through onnx.reference."
    else:
        verdict = "Every operator runs on a kernel of tensortap's own."
    return [*lines, "", verdict]
