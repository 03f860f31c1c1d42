"""A warm profile, against the script that users write today, plain inference, and itself."""

import statistics

import numpy as np

from tensortap import Profiler
from tests.benchmarks.harness import THREADS, interleaved, print_table
from tests.benchmarks.script import figures
from tests.benchmarks.workloads import main_three, resnets
from tests.support.oracles import session

RATIOS = {
    "Script / ours": ("script", "ours"),
    "Ours / inference": ("ours", "inference"),
    "fp16 / fp32": ("fp16", "ours"),
    "Cluster / threads": ("cluster", "threads"),
}


def time_workload(model, feeds):
    exposed = session(model, threads=THREADS, optimise=True)
    plain = session(model, every_output=False, threads=THREADS, optimise=True)
    ours = Profiler(model, threads=THREADS)
    half = Profiler(model, threads=THREADS, precision="fp16")
    with np.errstate(all="ignore"):
        seconds = interleaved(
            {
                "ours": lambda: ours.run(feeds),
                "script": lambda: figures(exposed, feeds),
                "inference": lambda: plain.run(None, feeds),
                "fp16": lambda: half.run(feeds),
            },
            rounds=15,
        )
    # Apart from the rest, since even an idle cluster takes a share of the cores.
    with Profiler(model, workers=THREADS, threads=1) as cluster:
        rivals = {"threads": lambda: ours.run(feeds), "cluster": lambda: cluster.run(feeds)}
        return seconds | interleaved(rivals, rounds=5)


def main():
    rows, gains = [], []
    for name, model, feeds in (*main_three(), *resnets()):
        seconds = time_workload(model, feeds)
        ratios = [seconds[above] / seconds[below] for above, below in RATIOS.values()]
        rows.append([name, f"{seconds['ours']:.3f}", *(f"{ratio:.2f}" for ratio in ratios)])
        gains.append(ratios[0])
    print_table(["Workload", "Ours (s)", *RATIOS], rows)
    mean = statistics.geometric_mean(gains[:3])
    print(f"Script / ours, geometric mean of the first three: {mean:.2f}\n")
