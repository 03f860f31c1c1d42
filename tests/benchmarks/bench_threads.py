"""What a second thread gives a warm profile, and what it gives plain inference."""

import time
from functools import partial

import psutil

from tensortap import Profiler
from tests.benchmarks.harness import THREADS, interleaved, print_table
from tests.benchmarks.workloads import main_three, resnets
from tests.support.oracles import session

ROUNDS = 45  # with 15, the ratio moves by more than its distance from the goal


def stolen_seconds():
    """Of each core, that a virtual machine's host has given to others. Only Linux tells."""
    return getattr(psutil.cpu_times(), "steal", 0) / psutil.cpu_count()


def figures(model, feeds):
    rivals = {}
    for threads in (THREADS, 1):
        plain = session(model, every_output=False, threads=threads, optimise=True)
        rivals["ours", threads] = partial(Profiler(model, threads=threads).run, feeds)
        rivals["inference", threads] = partial(plain.run, None, feeds)
    began, stolen = time.perf_counter(), stolen_seconds()
    seconds = interleaved(rivals, ROUNDS)
    share = (stolen_seconds() - stolen) / (time.perf_counter() - began)
    gains = (seconds[rival, 1] / seconds[rival, THREADS] for rival in ("ours", "inference"))
    return [*(f"{gain:.2f}" for gain in gains), f"{share:.1%}"]


def main():
    rows = [[name, *figures(model, feeds)] for name, model, feeds in (*main_three(), *resnets())]
    print_table(["Workload", "Ours, 1 thread / 2", "Inference, 1 thread / 2", "Stolen"], rows)
