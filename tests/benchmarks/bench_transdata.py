"""How the time and memory of `transdata` grow with a profile's rows."""

import csv
import tempfile
from collections import deque
from pathlib import Path

from tensortap.workflows.transdata.command import transdata
from tests.benchmarks.harness import interleaved, print_table
from tests.support.commands import peak_bytes
from tests.support.profiles import TASKS, write_iterations


def only_parse(path):
    with path.open(newline="") as file:
        deque(csv.reader(file), maxlen=0)


def measure(path):
    rivals = {"ours": lambda: transdata(path), "parsing": lambda: only_parse(path)}
    return interleaved(rivals, rounds=1), peak_bytes("transdata", path, "--json")


def main(sizes=(100_000, 1_000_000)):
    rows, smallest = [], None
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            path = write_iterations(Path(folder, "op_summary.csv"), size // len(TASKS))
            seconds, peak = measure(path)
        smallest = smallest or seconds["ours"]
        ratios = (seconds["ours"] / smallest, seconds["ours"] / seconds["parsing"])
        figures = (f"{x:.1f}" for x in (seconds["ours"], *ratios))
        rows.append([f"{size:,}", *figures, f"{peak / 1e6:.0f}"])
    headings = ["Rows of op_summary", "transdata (s)", "/ the smallest", "/ csv.reader alone"]
    print_table([*headings, "Peak RSS with `--json` (MB)"], rows)
