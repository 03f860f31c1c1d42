"""A warm profile with a target's own fp16 arithmetic, against one with storage alone."""

from functools import partial

from tensortap import Profiler
from tests.benchmarks.harness import THREADS, interleaved, print_table
from tests.benchmarks.workloads import main_three, resnets

TARGETS = "arm", "mnn", "ncnn", "ort-arm"


def slowdown(model, feeds, target):
    profiler = partial(Profiler, model, threads=THREADS, target=target, precision="fp16")
    rivals = {kind: partial(profiler(arithmetic=kind).run, feeds) for kind in ("target", "fp32")}
    seconds = interleaved(rivals, rounds=3)
    return f"{seconds['target'] / seconds['fp32']:.1f}"


def main():
    rows = [
        [name, *(slowdown(model, feeds, target) for target in TARGETS)]
        for name, model, feeds in (*main_three(), next(resnets()))
    ]
    print_table(["Device arithmetic / storage alone", *TARGETS], rows)
