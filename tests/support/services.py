"""Real servers on loopback: the Compose file's Dask processes, an S3 store, and a browser."""

import itertools
import json
import os
import random
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import websocket
import yaml

from tests.support.batches import eventually
from tests.support.outside import unavailable

DEPLOY = Path(__file__).parents[2] / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())


@contextmanager
def running(command, environment=(), **options):
    """A process in a group of its own, which is killed whole at the end."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    # Tests that were started in the background ignore Ctrl-C, and their children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    command, environment = list(map(str, command)), os.environ | dict(environment)
    with subprocess.Popen(command, env=environment, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            kill(process)


def kill(process):
    if process.returncode is None:  # after that, its id may be another's
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def free_ports(count):
    """Each is free together with the port 10000 above it, which SeaweedFS takes too."""
    ports = []
    with ExitStack() as held:
        while len(ports) < count:
            port = random.SystemRandom().randrange(11_000, 21_000)
            with suppress(OSError):
                for number in (port, port + 10_000):
                    held.enter_context(socket.create_server(("127.0.0.1", number)))
                ports.append(port)
    return ports


def fetched(url):
    """The body, or None while the server is not ready."""
    with suppress(OSError), urllib.request.urlopen(url, timeout=10) as response:
        return response.read().decode()
    return None


class ComposeCluster(ExitStack):
    """Runs the Compose file's commands, with loopback for its host name, and on free ports."""

    def __init__(self, environment=()):
        super().__init__()
        self._environment, self._ports = dict(environment), free_ports(2)
        self.address = f"127.0.0.1:{self._ports[0]}"
        self.dashboard = f"http://127.0.0.1:{self._ports[1]}"

    def start(self, workers):
        self.scheduler = self._service("scheduler")
        self.workers = [self._service("worker") for _ in range(workers)]
        self.wait_for(workers)
        return self

    def add_worker(self, environment=(), **options):
        count = self.counts()["workers"]
        self.workers.append(self._service("worker", environment, **options))
        self.wait_for(count + 1)
        return self.workers[-1]

    def counts(self):
        return json.loads(fetched(f"{self.dashboard}/json/counts.json") or "{}")

    def wait_for(self, workers):
        eventually(lambda: self.counts().get("workers") == workers)

    def _service(self, name, environment=(), **options):
        program, service, *flags = shlex.split(COMPOSE["services"][name]["command"])
        here = {"scheduler": "127.0.0.1", "8786": self._ports[0], "8787": self._ports[1]}
        flags = [":".join(str(here.get(part, part)) for part in flag.split(":")) for flag in flags]
        command = [sys.executable, "-m", program, service, *flags]
        return self.enter_context(
            running(command, self._environment | dict(environment), **options)
        )


def _identities(folder, settings):
    """An administrator, and the key `team`, which may use only what is under runs/team/."""
    allowed = {
        settings["AWS_ACCESS_KEY_ID"]: ["Admin", "Read", "Write", "List"],
        "team": [f"{action}:runs/team/*" for action in ("Read", "Write", "List")],
    }
    secret = settings["AWS_SECRET_ACCESS_KEY"]
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
        for key, actions in allowed.items()
    ]
    (folder / "identities.json").write_text(json.dumps({"identities": identities}))
    return folder / "identities.json"


@contextmanager
def s3_server(folder):
    """SeaweedFS. It gives the settings with which a client asks no other host."""
    weed = shutil.which("weed") or unavailable("needs SeaweedFS's `weed` on PATH")
    ports = dict(zip(("master", "volume", "filer", "s3"), free_ports(4), strict=True))
    settings = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummysecret",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    # Of two flags of one name, the later counts.
    command = [weed, *shlex.split(COMPOSE["services"]["store"]["command"]), f"-dir={folder}"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    command += [f"-s3.config={_identities(folder, settings)}"]
    command += [f"-{name}.port={port}" for name, port in ports.items()]
    with running(command, settings, cwd=folder):
        eventually(lambda: fetched(f"{settings['AWS_ENDPOINT_URL']}/healthz") is not None)
        yield settings


class Tab:
    """A page of Chromium, through its DevTools protocol."""

    def __init__(self, connection):
        self._connection, self._numbers = connection, itertools.count()

    def call(self, method, **parameters):
        number = next(self._numbers)
        self._connection.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (answer := json.loads(self._connection.recv())).get("id") != number:
            pass
        return answer.get("result", {})

    def value(self, expression):
        """None while the page cannot evaluate it yet."""
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        return answer.get("result", {}).get("value")

    def shows(self, text, expression):
        return eventually(lambda: text in (found := self.value(expression) or "") and found)


@contextmanager
def browser(folder):
    chromium = shutil.which("chromium") or unavailable("needs `chromium` on PATH")
    (port,) = free_ports(1)
    command = [chromium, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
    command += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    command += [f"--user-data-dir={folder}", f"--remote-debugging-port={port}", "about:blank"]
    with running(command + ["--no-sandbox"] * (os.geteuid() == 0)):

        def page():
            targets = json.loads(fetched(f"http://127.0.0.1:{port}/json") or "[]")
            return next((t["webSocketDebuggerUrl"] for t in targets if t["type"] == "page"), None)

        connection = websocket.create_connection(eventually(page), 60, suppress_origin=True)
        with closing(connection):
            yield Tab(connection)
