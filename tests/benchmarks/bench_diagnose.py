"""A diagnosis of each broken model against its profile, as whole processes."""

import functools

from tests.benchmarks.harness import THREADS, interleaved, print_table
from tests.support.commands import run_as_process
from tests.support.outside import data_file, real_model

MODELS = {"magika": "Magika", "det4": "PP-OCRv4 detector", "minilm": "MiniLM-L6"}
EXIT_CODES = {"profile": 0, "diagnose": 1}


def run(command, name):
    flags = ["-i", data_file(f"inputs/{name}.npz"), "--precision", "fp16", "--threads", THREADS]
    result = run_as_process(command, real_model(name), *flags)
    assert result.code == EXIT_CODES[command], result.err


def main(rounds=5):
    rows = []
    for name, title in MODELS.items():
        rivals = {command: functools.partial(run, command, name) for command in EXIT_CODES}
        seconds = interleaved(rivals, rounds)
        ratio = seconds["diagnose"] / seconds["profile"]
        rows.append([title, *(f"{s:.2f}" for s in seconds.values()), f"{ratio:.1f}"])
    print_table(["In fp16", "`profile` (s)", "`diagnose` (s)", "`diagnose` / `profile`"], rows)
