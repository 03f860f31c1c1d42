"""The text of `tensortap ops`."""

import textwrap
from collections import defaultdict

from tensortap.workflows.operators import Operator, OperatorList
from tensortap.workflows.output.text.columns import Column, lay_out
from tensortap.workflows.output.text.table import wrapped
from tensortap.workflows.text import counted, printable

_COLUMNS = (
    Column("op", yields=True),
    Column("domain", yields=True),
    Column("layers", right=True),
    Column("runs on"),
    Column("first layer", yields=True),
)


def operator_text(result: OperatorList, width: int) -> str:
    lines = _catalogue(result, width) if result.model is None else _model_table(result, width)
    return "".join(f"{line}\n" for line in lines)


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
        listed = textwrap.wrap(printable(" ".join(names)), width - 2, break_long_words=False)
        header = printable(f"{domain}, {runs_on} ({len(names)})")
        lines += [header, *(f"  {line}" for line in listed), ""]
    return lines[:-1]


def _model_table(result: OperatorList, width: int) -> list[str]:
    rows = [
        (o.op, o.domain, str(o.layers), _runs_on(o), o.first_layer or "") for o in result.operators
    ]
    if missing := [operator for operator in result.operators if not operator.supported]:
        verdict = (
            f"{counted(len(missing), 'operator')} cannot be run. "
            "Register each with tensortap.register_op, and pass that module with --plugin."
        )
    elif slow := sum(o.layers or 0 for o in result.operators if not o.native):
        verdict = f"Every operator can be run. onnx.reference computes {counted(slow, 'layer')}."
    else:
        verdict = "Every operator runs on a kernel of tensortap's own."
    return [*lay_out(_COLUMNS, rows, width), "", wrapped(verdict, width)]
