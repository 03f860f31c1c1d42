"""A diagnosis of each broken model against its profile, and of a dataset against its batch."""

import functools
import tempfile
from pathlib import Path

import numpy as np

from tests.benchmarks.harness import THREADS, interleaved, print_table
from tests.support.commands import peak_bytes, run_as_process
from tests.support.outside import data_file, real_inputs, real_model

MODELS = {"magika": "Magika", "det4": "PP-OCRv4 detector", "minilm": "MiniLM-L6"}
EXIT_CODES = {"profile": 0, "diagnose": 1}


def run(command, name):
    flags = ["-i", data_file(f"inputs/{name}.npz"), "--precision", "fp16", "--threads", THREADS]
    result = run_as_process(command, real_model(name), *flags)
    assert result.code == EXIT_CODES[command], result.err


def one_sample(rounds):
    rows = []
    for name, title in MODELS.items():
        rivals = {command: functools.partial(run, command, name) for command in EXIT_CODES}
        seconds = interleaved(rivals, rounds)
        ratio = seconds["diagnose"] / seconds["profile"]
        rows.append([title, *(f"{s:.2f}" for s in seconds.values()), f"{ratio:.1f}"])
    print_table(["In fp16", "`profile` (s)", "`diagnose` (s)", "`diagnose` / `profile`"], rows)


def one_fault_in(count, folder):
    """Magika overflows on a real file, and not on one that repeats a single byte."""
    (dataset := folder / str(count)).mkdir()
    faulty = real_inputs("magika")["bytes"]
    for number in range(count):
        sample = faulty if number == count // 2 else np.ones_like(faulty)
        np.save(dataset / f"{number:05d}.npy", sample)
    flags = ["--precision", "fp16", "--threads", THREADS, "--overwrite", "--json"]
    model = real_model("magika")
    return {
        "batch": ["batch", model, dataset, "-o", folder / "run", *flags],
        "diagnose": ["diagnose", model, "--dataset", dataset, "--fix", folder / "a.onnx", *flags],
    }


def find_the_fault(arguments):
    found = run_as_process(*arguments).json
    assert found["degraded_samples"] == 1
    assert arguments[0] == "batch" or found["fix"]["verdict"] == "ok"


def datasets(folder, counts, rounds):
    rows = []
    for count in counts:
        commands = one_fault_in(count, folder)
        rivals = {name: functools.partial(find_the_fault, x) for name, x in commands.items()}
        seconds = interleaved(rivals, rounds)
        ratio, peak = (
            seconds["diagnose"] / seconds["batch"],
            peak_bytes(*commands["diagnose"], code=1),
        )
        times = (f"{s:.2f}" for s in seconds.values())
        rows.append([f"{count:,}", *times, f"{ratio:.1f}", f"{peak / 1e6:.0f}"])
    headings = ["`batch` (s)", "`diagnose --fix` (s)", "`diagnose` / `batch`", "Its peak RSS (MB)"]
    print_table(["Samples of Magika, with one fault", *headings], rows)


def main(rounds=5, samples=(200, 1000)):
    one_sample(rounds)
    with tempfile.TemporaryDirectory() as folder:
        datasets(Path(folder), samples, min(rounds, 3))
