"""Commands as whole processes: against the users' script, Polygraphy, and the last release."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tensortap
from tests.benchmarks.bench_batch import images
from tests.benchmarks.harness import THREADS, interleaved, print_table, process
from tests.support.commands import PROGRAM, peak_bytes
from tests.support.models import build, node, saved
from tests.support.outside import data_file, polygraphy, real_model

RELEASE = "97f7423"
ROOT = Path(__file__).parents[2]
SHAPE = "1,3,640,640"


def released(folder):
    """The environment in which `PROGRAM` is that commit, with its bytecode made as pip would."""
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
    subprocess.run(["git", "-C", folder, "checkout", "--quiet", RELEASE], check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return os.environ | {"PYTHONPATH": str(folder / "deploy" / "namespace")}


def comparisons(folder):
    """Each one's name, what it is set against, our arguments, the rival, and the rounds."""
    old, model, out = released(folder / "release"), real_model("det4"), folder / "out"
    profile = ["profile", model, "--shape", f"x={SHAPE}", "--threads", THREADS]
    script = process(sys.executable, ROOT / "tests/benchmarks/script.py", model, "x", SHAPE)
    yield "`profile`", "the script", process(*PROGRAM, *profile), script, 9

    def both(*arguments, **more):
        return (process(*PROGRAM, *arguments, env=x | more) for x in (dict(os.environ), old))

    cold = both(*profile, NUMBA_CACHE_DIR=str(out))
    yield "`profile`, with no kernel cached", RELEASE, *cold, 3
    peer = [*polygraphy(), "run", model, "--onnxrt", "--input-shapes", f"x:[{SHAPE}]"]
    peer += ["--onnx-outputs", "mark", "all", "--save-outputs", out / "out.json"]
    dump = process(*PROGRAM, *profile, "--dump", "-o", out / "run.zarr")
    yield "`profile --dump`", "Polygraphy", dump, process(*peer), 5
    pages = images(folder / "pages", 100, 320, 320)
    batch = both(
        "batch", model, pages, "--precision", "fp16", "--threads", THREADS, "-o", out / "b"
    )
    yield "`batch --precision fp16`, 100 samples at 320x320", RELEASE, *batch, 5
    nodes = [node("Sin", f"t{at}", f"t{at + 1}") for at in range(5000)]
    chain = tensortap.Profiler(saved(build(nodes, {"t0": [1, 16]}), folder))
    dumps = [chain.run(dump=True, output=folder / name).store for name in "ab"]
    yield "`compare` of two dumps of 5,000 small tensors", RELEASE, *both("compare", *dumps), 3
    page = data_file("inputs/det4.npz")
    yield "`diagnose`", RELEASE, *both("diagnose", model, "-i", page, "--threads", THREADS), 5
    yield "`--help`", RELEASE, *both("--help"), 9


def main():
    with tempfile.TemporaryDirectory() as temporary:
        rows, out = [], Path(temporary, "out")

        def empty_folder():
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()

        for name, against, ours, theirs, rounds in comparisons(out.parent):
            seconds = interleaved({"ours": ours, "theirs": theirs}, rounds, empty_folder)
            ratio = seconds["theirs"] / seconds["ours"]
            rows.append([name, f"{seconds['ours']:.2f}", against, f"{ratio:.2f}"])
        print_table(["Command", "Ours (s)", "Against", "Theirs / ours"], rows)
        profile = ["profile", real_model("det4"), "--shape", f"x={SHAPE}", "--threads", THREADS]
        flags = {
            "--dump": ["--dump", "-o", out / "peak.zarr"],
            "--no-mem-reuse": ["--no-mem-reuse"],
        }
        peaks = [[f"`{x}`", f"{peak_bytes(*profile, *flags[x]) / 1e6:.0f}"] for x in flags]
        print_table(["`profile` with", "Peak RSS (MB)"], peaks)
