"""How the time and memory of `transdata`, as a process, grow with a profile's rows."""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks.harness import interleaved, print_table, process
from tests.support.commands import PROGRAM, peak_bytes
from tests.support.profiles import TASKS, write_iterations

_ONLY_PARSE = (
    "import collections, csv, sys; collections.deque(csv.reader(open(sys.argv[1], newline='')), 0)"
)


def main(sizes=(100_000, 1_000_000)):
    rows = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            path = write_iterations(Path(folder, "op_summary.csv"), size // len(TASKS))
            rivals = {
                "text": process(*PROGRAM, "transdata", path),
                "json": process(*PROGRAM, "transdata", path, "--json"),
                "parsing": process(sys.executable, "-c", _ONLY_PARSE, path),
            }
            seconds, peak = interleaved(rivals, rounds=3), peak_bytes("transdata", path, "--json")
        ratios = (seconds[kind] / seconds["parsing"] for kind in ("text", "json"))
        figures = (f"{x:.1f}" for x in (seconds["text"], *ratios))
        rows.append([f"{size:,}", *figures, f"{peak / 1e6:.0f}"])
    headings = ["Rows of op_summary", "`transdata` (s)", "/ `csv.reader` alone", "With `--json`"]
    print_table([*headings, "Peak RSS (MB)"], rows)
