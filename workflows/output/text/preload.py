"""The entries of a preload file, for people at a terminal."""

from tensortap.pipeline.engine.trials import described
from tensortap.workflows.output.text.columns import Column, lay_out
from tensortap.workflows.output.text.table import wrapped
from tensortap.workflows.preload import Preloaded

_COLUMNS = (
    Column("op"),
    Column("inputs", yields=True),
    Column("outputs", yields=True),
    Column("cold (us)", right=True),
    Column("warm (us)", right=True),
)


def preload_table(result: Preloaded, width: int) -> str:
    rows = [
        [trial.op, described(trial.inputs), described(trial.outputs), f"{cold:.1f}", f"{warm:.1f}"]
        for trial, cold, warm in result._timings
    ]
    notes = [
        f"{len(rows)} loaded, {len(result._skipped)} skipped. Times are the host's.",
        *(f"Skipped {op}. {reason}" for op, reason in result._skipped),
    ]
    table = [*lay_out(_COLUMNS, rows, width), ""] if rows else []
    return "\n".join([*table, *(wrapped(note, width) for note in notes)]) + "\n"
