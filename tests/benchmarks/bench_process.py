"""Whole processes: a dump against Polygraphy's, and the time to answer --help."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.harness import THREADS, interleaved, print_table
from tests.support.commands import PROGRAM, peak_bytes
from tests.support.outside import polygraphy, real_model


def process(*command):
    return lambda: subprocess.run([*map(str, command)], check=True, capture_output=True)


def main():
    model = real_model("det4")
    profile = ["profile", model, "--shape", "x=1,3,640,640", "--threads", THREADS]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "dumps")

        def empty_folder():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()

        dump = [*profile, "--dump", "-o", folder / "run.zarr"]
        peer = [*polygraphy(), "run", model, "--onnxrt"]
        peer += ["--input-shapes", "x:[1,3,640,640]", "--onnx-outputs", "mark", "all"]
        peer += ["--save-outputs", folder / "out.json"]
        rivals = {"ours": process(*PROGRAM, *dump), "peer": process(*peer)}
        dumps = interleaved(rivals, rounds=5, before=empty_folder)
        peaks = [peak_bytes(*command) / 1e6 for command in (dump, [*profile, "--no-mem-reuse"])]
    starts = interleaved(
        {
            "help": process(*PROGRAM, "--help"),
            "typer": process(sys.executable, "-c", "import typer"),
        }
    )
    rows = [
        [
            "`profile --dump` of the detector at 640x640",
            f"{dumps['ours']:.1f} s, {peaks[0]:.0f} MB",
        ],
        ["Polygraphy's dump / ours", f"{dumps['peer'] / dumps['ours']:.2f}"],
        ["The same model with `--no-mem-reuse` and no dump", f"{peaks[1]:.0f} MB"],
        ["`--help` / `import typer`", f"{starts['help'] / starts['typer']:.2f}"],
    ]
    print_table(["Whole process", "Measured"], rows)
