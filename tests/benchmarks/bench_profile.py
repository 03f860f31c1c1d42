"""A warm profile, against the script that users write today and against plain inference."""

import statistics
import tempfile

import numpy as np

from tensortap import Profiler
from tests.benchmarks.harness import THREADS, interleaved, print_table
from tests.support.commands import peak_bytes
from tests.support.models import normal
from tests.support.oracles import session
from tests.support.outside import real_model


def workloads():
    tokens = np.random.default_rng(0).integers(1000, 20_000, (8, 128))
    text = {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
    yield "PP-OCRv4 detector, 1x3x640x640", real_model("det4"), {"x": normal(1, 3, 640, 640)}
    yield "layout_cdla, 1x3x800x608", real_model("layout"), {"image": normal(1, 3, 800, 608)}
    yield "MiniLM-L6, 8x128", real_model("minilm"), text


def the_script(runtime, feeds):
    """Every tensor an output, then the figures in NumPy, in the tensor's own float32."""
    figures = []
    for tensor in runtime.run(None, feeds):
        x = tensor.ravel()
        growth = (np.diff(x) / (x[:-1] + 1e-5)).sum() / x.size
        figures.append((x.mean(), x.std(), x.min(), x.max(), np.isfinite(x).sum(), growth))
    return figures


def time_workload(model, feeds):
    exposed = session(model, threads=THREADS, optimise=True)
    plain = session(model, every_output=False, threads=THREADS, optimise=True)
    ours = Profiler(model, threads=THREADS)
    with np.errstate(all="ignore"):
        return interleaved(
            {
                "ours": lambda: ours.run(feeds),
                "script": lambda: the_script(exposed, feeds),
                "inference": lambda: plain.run(None, feeds),
            }
        )


def main():
    rows, gains = [], []
    for name, model, feeds in workloads():
        seconds = time_workload(model, feeds)
        gains.append(seconds["script"] / seconds["ours"])
        cost = seconds["ours"] / seconds["inference"]
        rows.append(
            [name, *(f"{s:.3f}" for s in seconds.values()), f"{gains[-1]:.1f}", f"{cost:.1f}"]
        )
    rows.append(["Geometric mean", "", "", "", f"{statistics.geometric_mean(gains):.1f}", ""])
    headings = ["Workload", "tensortap (s)", "The script (s)", "Inference (s)"]
    print_table([*headings, "Script / tensortap", "tensortap / inference"], rows)

    command = ["profile", real_model("det4"), "--shape", "x=1,3,640,640", "--threads", THREADS]
    with tempfile.TemporaryDirectory() as folder:
        variants = {"`--dump`": ["--dump", "-o", folder], "`--no-mem-reuse`": ["--no-mem-reuse"]}
        peaks = [
            [name, f"{peak_bytes(*command, *flags) / 1e6:.0f}"] for name, flags in variants.items()
        ]
    print_table(["The detector at 640x640, whole process", "Peak RSS (MB)"], peaks)
