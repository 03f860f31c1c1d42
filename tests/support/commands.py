"""Runs the command line, in this process or as its own."""

import json
import subprocess
import sys
from typing import NamedTuple

import psutil
import pytest

from tensortap.workflows.cli.app import main

PROGRAM = (sys.executable, "-m", "tensortap")


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))

    def assert_refused(self, *words):
        assert (self.code, self.out) == (2, ""), self.err
        assert "Traceback" not in self.err
        for word in words:
            assert word in self.err


def run_in_process(arguments, capsys):
    capsys.readouterr()
    with pytest.raises(SystemExit) as exit_:
        main([str(argument) for argument in arguments])
    return Result(exit_.value.code or 0, *capsys.readouterr())


def run_as_process(*arguments):
    done = subprocess.run([*PROGRAM, *map(str, arguments)], capture_output=True, text=True)
    return Result(done.returncode, done.stdout, done.stderr)


# A child inherits its parent's peak, so the command is started from a small process.
_MEASURE = """
import resource, subprocess, sys
assert subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL).returncode == int(sys.argv[1])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_bytes(*arguments, code=0):
    """The peak resident memory of a command, as a whole process."""
    command = [sys.executable, "-c", _MEASURE, str(code), *PROGRAM, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout) * (1 if psutil.MACOS else 1024)
