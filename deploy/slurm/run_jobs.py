"""Runs a jobs file on workers that SLURM starts: python run_jobs.py JOBS.toml --workers 32

The queue, the account and the size of a SLURM job are in jobqueue.yaml. See docs/deploy.md.
"""

import argparse
import shlex
import sys
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client

import tensortap


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a tensortap jobs file through SLURM.")
    parser.add_argument("jobs", metavar="JOBS.toml")
    parser.add_argument("--workers", type=int, default=8, help="worker processes to ask for")
    arguments = parser.parse_args()
    # Other users can reach the nodes' ports, so each run has its own TLS keys. The workers read
    # them from a private folder under the home folder, which the nodes share.
    keys = Path.home() / ".cache" / "tensortap-keys"
    keys.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        SLURMCluster(
            security=True,
            shared_temp_directory=str(keys),
            scheduler_options={"dashboard_address": "127.0.0.1:8787"},
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(arguments.workers)
        print(f"Waiting for the queue. The dashboard is at {client.dashboard_link}", flush=True)
        client.wait_for_workers(1)  # the others join the run as they start
        result = tensortap.batch(arguments.jobs, client=client)
    print(f"Done. For the result: tensortap show {shlex.quote(result.store)}")
    sys.exit(1 if result.to_dict()["failed"] else 0)


if __name__ == "__main__":
    main()
