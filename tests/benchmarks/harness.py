"""Times rivals in turn, so that each meets the same load on the machine."""

import statistics
import time

THREADS = 2


def interleaved(rivals, rounds=7, before=lambda: None):
    """The median seconds of each rival, after one round to warm up. `before` is not timed."""
    seconds = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, rival in rivals.items():
            before()
            time.sleep(0.15)  # ONNX Runtime's threads spin for a while after a run
            start = time.perf_counter()
            rival()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def print_table(headings, rows):
    """As Markdown, ready for docs/performance.md."""
    for cells in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(cells), "|")
    print()
