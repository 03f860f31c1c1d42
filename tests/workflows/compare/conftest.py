from typing import NamedTuple

import numpy as np
import pytest

from tensortap import Profiler
from tensortap.pipeline.frontends.examples import segmenter
from tests.support.devices import device_rows


class Example(NamedTuple):
    model: object
    feeds: dict
    store: object
    rows: list


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """The segmenter's float32 run, and what a device would make of it."""
    chance, model = np.random.default_rng(0), segmenter()
    shapes = {"image": (1, 4, 192, 192), "memory": (1, 480, 6, 6)}
    feeds = {name: chance.random(shape, np.float32) for name, shape in shapes.items()}
    store = tmp_path_factory.mktemp("example") / "run.zarr"
    Profiler("example:segmenter").run(feeds, output=store)
    return Example(model, feeds, store, device_rows(model, feeds))


@pytest.fixture
def compare_arrays(cli):
    """Compares two dictionaries of arrays, as .npz files."""

    def compare(reference, other, *flags):
        np.savez("reference.npz", **reference)
        np.savez("other.npz", **other)
        return cli("compare", "reference.npz", "other.npz", *(flags or ["--json"]))

    return compare
