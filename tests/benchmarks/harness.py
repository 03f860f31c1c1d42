"""Times rivals in turn, so that each meets the same load on the machine."""

import statistics
import subprocess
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


def process(*command, env=None):
    """A rival that runs the command. Exit code 1 is a finding, and no failure."""

    def run():
        done = subprocess.run([*map(str, command)], capture_output=True, env=env)
        assert done.returncode in (0, 1), done.stderr
        assert b"Traceback" not in done.stderr, done.stderr

    return run


def print_table(headings, rows):
    """As Markdown, ready for docs/performance.md."""
    for cells in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(cells), "|")
    print()
