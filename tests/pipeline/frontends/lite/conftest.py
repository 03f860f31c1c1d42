import tarfile
from pathlib import Path

import pytest

from tests.pipeline.frontends.lite.network import write_network


@pytest.fixture(scope="session")
def optimised(tmp_path_factory):
    """A folder with `model.pdmodel`, `inputs.npz`, and the `.nb` files that `opt` made of it."""
    folder = tmp_path_factory.mktemp("optimised")
    with tarfile.open(Path(__file__).with_name("recorded") / "opt.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    write_network(folder)
    return folder
