"""What a second thread gives a warm profile, and what it gives plain inference."""

from functools import partial

from tensortap import Profiler
from tests.benchmarks.harness import THREADS, interleaved, print_table
from tests.benchmarks.workloads import main_three, resnets
from tests.support.oracles import session

ROUNDS = 45  # with 15, the ratio moves by more than its distance from the goal


def gains(model, feeds):
    rivals = {}
    for threads in (THREADS, 1):
        plain = session(model, every_output=False, threads=threads, optimise=True)
        rivals["ours", threads] = partial(Profiler(model, threads=threads).run, feeds)
        rivals["inference", threads] = partial(plain.run, None, feeds)
    seconds = interleaved(rivals, ROUNDS)
    return [seconds[rival, 1] / seconds[rival, THREADS] for rival in ("ours", "inference")]


def main():
    rows = [
        [name, *(f"{gain:.2f}" for gain in gains(model, feeds))]
        for name, model, feeds in (*main_three(), *resnets())
    ]
    print_table(["Workload", "Ours, 1 thread / 2", "Inference, 1 thread / 2"], rows)
