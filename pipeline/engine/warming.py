"""Runs trials on each worker of a cluster, those that join later included."""

import asyncio
from dataclasses import dataclass

import distributed

from tensortap.pipeline.engine.trials import Trial


@dataclass
class Warming(distributed.WorkerPlugin):
    """Has one name, so a second preload file takes the place of the first."""

    trials: list[Trial]
    name = "tensortap-preload"

    async def setup(self, worker: distributed.Worker) -> None:
        # Compiling on the event loop would silence the worker's heartbeat.
        for trial in self.trials:
            await asyncio.to_thread(trial.run)
