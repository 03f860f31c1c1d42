"""The precision summary as CSV, with the columns of its JSON."""

import csv
import io
from dataclasses import fields

from tensortap.pipeline.analysis.profile.summary import Row, Summary
from tensortap.pipeline.errors import dims
from tensortap.pipeline.store.strict_json import to_json
from tensortap.workflows.text import spreadsheet_text

_USERS_TEXT = ("name", "alias", "layer", "op", "kernel", "buffer")


def csv_table(summary: Summary) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, [field.name for field in fields(Row)], lineterminator="\n")
    writer.writeheader()
    for row in summary.tensors:
        entry = to_json(row) | {"shape": dims(row.shape), "live": dims(row.live)}
        writer.writerow(entry | {key: spreadsheet_text(entry[key] or "") for key in _USERS_TEXT})
    return text.getvalue()
