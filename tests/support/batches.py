"""A small model and dataset for batches, with an operator that lets a test hold a run midway."""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from onnx import helper

from tests.support.models import build, node, normal, saved

SAMPLES, HELD_FROM, OVERFLOWING = 40, 21, (5, 33)

_GATE = """
import os, time
from pathlib import Path

import tensortap


@tensortap.register_op("Gate", domain="test", elementwise=True)
def gate(number, *, folder):
    Path(folder, f"seen-{number.item():.0f}-{os.getpid()}").touch()
    while number.item() >= HELD_FROM and Path(folder, "closed").exists():
        time.sleep(0.02)
    return number
"""


def conv_model(dims=(1, 3, "h", "w"), seed=0):
    nodes = [
        node("Conv", "x w", "features", name="wide/conv"),
        node("Mul", "features features", "energy", name="<b>square</b>"),
        node("ReduceMean", "energy axes", "y", name="pool"),
    ]
    weights = {"w": normal(48, 3, 3, 3, seed=seed) / 4, "axes": np.array([2, 3])}
    return build(nodes, {"x": list(dims)}, weights)


def sample(number):
    """Shapes differ, and a few samples overflow fp16 in the square."""
    return normal(1, 3, 6 + number % 3, 8, seed=number) * (
        20 * number if number in OVERFLOWING else 1
    )


def save_samples(folder, count=SAMPLES):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        np.savez(folder / f"{number:03d}.npz", x=sample(number), number=np.float32([number]))
    return folder


class Gated(NamedTuple):
    """While the gate is closed, samples from HELD_FROM on wait inside the model."""

    folder: Path

    @classmethod
    def made_in(cls, folder):
        model = conv_model()
        model.graph.node.append(node("Gate", "number", "passed", domain="test", folder=str(folder)))
        model.graph.input.append(helper.make_tensor_value_info("number", 1, [1]))
        model.graph.output.append(helper.make_empty_tensor_value_info("passed"))
        model.opset_import.append(helper.make_opsetid("test", 1))
        saved(model, folder)
        save_samples(folder / "data")
        (folder / "gate.py").write_text(_GATE.replace("HELD_FROM", str(HELD_FROM)))
        return cls(folder)

    def command(self, store, *flags):
        job = [self.folder / "model.onnx", self.folder / "data", "--precision", "fp16"]
        return ["batch", *job, "--plugin", self.folder / "gate.py", "-o", store, "--json", *flags]

    def close(self):
        self.forget()
        (self.folder / "closed").touch()

    def open(self):
        (self.folder / "closed").unlink(missing_ok=True)

    def forget(self):
        for path in self.folder.glob("seen-*"):
            path.unlink()

    def seen(self):
        """The number of each sample that was started, with the id of a process that did so."""
        return dict(map(int, path.name.split("-")[1:]) for path in self.folder.glob("seen-*"))

    def holder(self):
        """The id of a process that waits at the gate, once there is one."""
        return eventually(lambda: next((p for n, p in self.seen().items() if n >= HELD_FROM), None))


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail("what the test waits for did not happen")
        time.sleep(0.05)
    return value


def comparable(summary):
    """Without what differs between two runs of one job."""
    return {key: value for key, value in summary.items() if key not in ("computed", "transdata")}
