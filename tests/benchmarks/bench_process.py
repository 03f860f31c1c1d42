"""Whole processes: a dump against Polygraphy's, and the time to answer --help."""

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
    with tempfile.TemporaryDirectory() as folder:
        dump = [*profile, "--dump", "-o", Path(folder, "run.zarr"), "--overwrite"]
        peer = [*polygraphy(), "run", model, "--onnxrt"]
        peer += ["--input-shapes", "x:[1,3,640,640]", "--onnx-outputs", "mark", "all"]
        peer += ["--save-outputs", Path(folder, "out.json")]
        dumps = interleaved({"ours": process(*PROGRAM, *dump), "peer": process(*peer)}, rounds=3)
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
