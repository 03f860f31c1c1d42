"""`hf://` models, through a stand-in that fills a cache as huggingface_hub does."""

import hashlib

import huggingface_hub
import onnx
import pytest

from tensortap import Profiler
from tests.support.models import build, node, normal
from tests.support.oracles import assert_same
from tests.support.outside import real_model
from tests.support.paddle import op, write_model

X, W = normal(2, 40), normal(40, 40)
REPOSITORY = "cache/models--owner--repo"
SNAPSHOT = f"{REPOSITORY}/snapshots/v1"


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """The folder `sub` of the repository owner/repo, at the revision v1."""

    def download(repository, file, revision):
        source = tmp_path / "remote" / file
        if (repository, revision) != ("owner/repo", "v1") or not source.is_file():
            raise huggingface_hub.errors.LocalEntryNotFoundError(file)
        digest = hashlib.sha256(source.read_bytes()).hexdigest()
        blob, link = tmp_path / REPOSITORY / "blobs" / digest, tmp_path / SNAPSHOT / file
        shared = tmp_path / "cache" / "blobs" / digest[:2] / digest
        for path in (blob, link, shared):
            path.parent.mkdir(parents=True, exist_ok=True)
        if source.stat().st_size > 1000:  # a large file is kept once for all repositories
            blob.symlink_to(shared)
        blob.write_bytes(source.read_bytes())
        link.symlink_to(blob)
        return str(link)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    (tmp_path / "remote" / "sub").mkdir(parents=True)
    return tmp_path / "remote" / "sub"


def save_with_external_data(folder):
    model = build([node("MatMul", "x w", "y")], {"x": X}, {"w": W})
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.bin")


def test_external_data_comes_along(remote, tmp_path):
    save_with_external_data(remote)
    for model in ("hf://owner/repo@v1/sub/model.onnx", tmp_path / SNAPSHOT / "sub/model.onnx"):
        assert_same(Profiler(model).run({"x": X}).tensor("y"), X @ W)


@pytest.mark.parametrize(
    ("folder", "elsewhere"), [("cache/plain", "cache/blobs"), (SNAPSHOT, "cache/private")]
)
def test_any_other_link_out_of_the_folder_is_refused(cli, tmp_path, folder, elsewhere):
    folder, elsewhere = tmp_path / folder, tmp_path / elsewhere
    for path in (folder, elsewhere):
        path.mkdir(parents=True)
    save_with_external_data(folder)
    (folder / "weights.bin").symlink_to((folder / "weights.bin").rename(elsewhere / "weights.bin"))
    cli("profile", folder / "model.onnx").assert_refused("outside the model's folder")


def test_paddle_weights_come_along(remote):
    write_model(remote, [op("mul", "X=x Y=w", "Out=y")], {"x": X}, {"w": W})
    run = Profiler("hf://owner/repo@v1/sub/model.pdmodel").run({"x": X})
    assert_same(run.tensor("y"), X @ W)


@pytest.mark.parametrize("address", ["hf://", "hf://owner/repo", "hf://owner/repo/../x.onnx"])
def test_an_address_without_a_file_is_refused(cli, remote, address):
    cli("profile", address).assert_refused("hf://OWNER/REPO/PATH")


def test_a_file_that_cannot_be_had_is_named(cli, remote):
    cli("profile", "hf://owner/repo/gone.onnx").assert_refused("hf://owner/repo/gone.onnx")


def test_a_real_model():
    real_model("minilm_quantized")
    profiler = Profiler("hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx")
    assert "input_ids" in profiler.input_names
