"""How a batch's rate grows with workers, and its memory with the dataset."""

import gc
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import distributed
import numpy as np
from PIL import Image

import tensortap
from tensortap.pipeline.engine.connections import local_cluster
from tensortap.workflows.batch.checkpoint import shard_keys
from tensortap.workflows.cli.app import GC_THRESHOLD
from tests.benchmarks.harness import THREADS, interleaved, print_table
from tests.support.commands import peak_bytes
from tests.support.outside import real_model


def images(folder, count, height, width):
    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(count):
        pixels = random.integers(0, 256, (height, width, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number:05d}.jpg")
    return folder


def rates(folder, count):
    """The whole call is timed, from loading the model to the summary, on running workers."""
    job = real_model("det4"), images(folder / "pages", count, 320, 320)
    with ExitStack() as clusters:

        def on(workers):
            client = clusters.enter_context(closing(local_cluster(workers, 1, False))).client
            return lambda: tensortap.batch(
                *job, output=folder / "run", overwrite=True, client=client
            )

        seconds = interleaved({1: on(1), 2: on(2)}, rounds=3)
    rows = [[str(n), f"{count / s:.1f}", f"{seconds[1] / s:.2f}"] for n, s in seconds.items()]
    heading = f"Workers, on {count} samples of the detector at 320x320"
    print_table([heading, "Samples a second", "Against one"], rows)


def shard_cost(folder, counts=(36, 900)):
    """The CPU time that one more shard takes of the client, and of the scheduler.

    A shard's record has the same size for any image, so these are tiny. The batch is then run
    again, since stored shards come back at once, as they would from a large cluster.
    """
    gc.set_threshold(GC_THRESHOLD)  # as the command does
    spent, where = [], {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.SubprocessCluster(n_workers=THREADS, threads_per_worker=1, **where) as cluster,
        distributed.Client(cluster) as client,
    ):

        def clocks():
            return np.array([time.process_time(), client.run_on_scheduler(time.process_time)])

        for at, count in enumerate((counts[0], *counts)):  # the first one warms up
            job = real_model("det4"), images(folder / f"tiny{at}", count, 32, 32)
            store = str(folder / f"shards{at}")
            for _ in range(2):
                before = clocks()
                tensortap.batch(*job, output=store, precision="fp16", client=client)
            spent.append((clocks() - before, len(shard_keys(store))))
    (few, few_shards), (many, many_shards) = spent[1:]
    costs = (many - few) / (many_shards - few_shards) * 1e3
    headings = ["CPU ms for each shard: the client", "The scheduler"]
    print_table(headings, [[f"{cost:.1f}" for cost in costs]])


def peaks(folder, counts):
    def peak(count):
        dataset = images(folder / str(count), count, 48, 192)
        flags = ["-o", folder / "run", "--overwrite", "--threads", THREADS]
        return peak_bytes("batch", real_model("cls"), dataset, *flags)

    peak(1)  # compiling kernels takes memory that a later run does not
    found = {count: peak(count) for count in counts}
    rows = [[f"{n:,}", f"{b / 1e6:.0f}", f"{b / found[counts[0]]:.2f}"] for n, b in found.items()]
    print_table(["Samples of the classifier", "Peak RSS (MB)", "Against the first"], rows)


def main(detector_samples=60, classifier_samples=(300, 3000)):
    with tempfile.TemporaryDirectory() as folder:
        rates(Path(folder), detector_samples)
        shard_cost(Path(folder))
        peaks(Path(folder), classifier_samples)
