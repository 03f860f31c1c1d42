"""Starts a local cluster, or connects to the user's. Dask's own TLS settings apply to both."""

import logging
import re
import signal
import ssl
from contextlib import ExitStack

import distributed
from dask.system import CPU_COUNT
from distributed.comm.addressing import parse_address
from distributed.utils import silence_logging_cmgr

from tensortap.pipeline.engine.cluster import Cluster
from tensortap.pipeline.errors import RunFailed, UserError

_CONNECT_SECONDS = 5
_LOOPBACK = "127.0.0.1"  # Dask's default address for a dashboard is every interface
_TLS_SETTINGS = "Dask's distributed.comm.tls.ca-file, .client.cert and .client.key"


class _IgnoreInterrupts(distributed.WorkerPlugin):
    """Ctrl-C reaches the workers too, and each would print a traceback. The client ends them."""

    def setup(self, worker: distributed.Worker) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def local_cluster(workers: int | None, threads: int | None, dashboard: bool | str) -> Cluster:
    """`dashboard` may be the address for it to listen on."""
    workers = workers or max(1, CPU_COUNT // (threads or 1))
    address = _listening_address(dashboard if isinstance(dashboard, str) else "0")
    with ExitStack() as owned:
        try:
            cluster = distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=threads or max(1, CPU_COUNT // workers),
                host=_LOOPBACK,
                dashboard_address=address,
                worker_dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": bool(dashboard)},
                silence_logs=logging.CRITICAL,  # a task's error is reported once, by the client
            )
        except RuntimeError as error:
            raise RunFailed(f"A cluster with its dashboard at {address}: {error}") from error
        owned.enter_context(cluster)
        client = owned.enter_context(distributed.Client(cluster, set_as_default=False))
        client.register_plugin(_IgnoreInterrupts())
        return Cluster(client, owned.pop_all())


def cluster_at(address: str) -> Cluster:
    try:
        security = _security(address)
        client = distributed.Client(
            address, timeout=_CONNECT_SECONDS, security=security, set_as_default=False
        )
    except ValueError as error:
        raise UserError(f"{address!r} is not an address like tcp://HOST:8786: {error}") from None
    except OSError as error:
        if isinstance(error.__cause__, ssl.SSLError):
            raise UserError(
                f"TLS with {address} failed: {error.__cause__}. Check {_TLS_SETTINGS}."
            ) from None
        raise RunFailed(f"No Dask scheduler answers at {address}.") from error
    owned = ExitStack()
    # Dask would log tracebacks for a lost scheduler, which `Cluster` reports in a line.
    owned.enter_context(silence_logging_cmgr(logging.CRITICAL))
    owned.callback(_disconnect, client)
    return Cluster(client, owned)


def _disconnect(client: distributed.Client) -> None:
    """Closing raises what an attempt to reconnect met, which would hide the run's own outcome."""
    try:
        client.close()
    except Exception:
        client.status = "closed"  # or it would raise again when it is collected


def _security(address: str) -> distributed.Security:
    security = distributed.Security()
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise UserError(f"The files in {_TLS_SETTINGS} cannot be loaded: {error}.") from None
    encrypted = parse_address(address)[0] in ("tls", "wss")
    if encrypted and context is None:
        raise UserError(f"{address} needs certificates. Set {_TLS_SETTINGS}.")
    if security.require_encryption and not encrypted:
        raise UserError(f"Dask's settings require encryption. Give {address} as tls://HOST:PORT.")
    return security


def _listening_address(typed: str) -> str:
    """A port alone is on loopback."""
    match = re.fullmatch(r"(?:(.*):)?([0-9]{1,5})", typed.strip())
    if match is None or int(match[2]) >= 1 << 16:
        raise UserError(f"--dashboard-address {typed!r} is not a port, or HOST:PORT.")
    return f"{match[1] or _LOOPBACK}:{match[2]}"
