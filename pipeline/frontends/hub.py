"""Downloads an `hf://OWNER/REPO[@REVISION]/PATH` model and its weights to the hub's cache."""

import contextlib
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote

import onnx
from google.protobuf.message import DecodeError, Message

from tensortap.pipeline.errors import RunFailed, UserError
from tensortap.pipeline.frontends.paddle.files import is_program_name, weights_names

HUB_PREFIX = "hf://"
_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?/(.*[^/])")


class _MissingFile(UserError):
    """The repository is there, and the file is not."""


class _Repository(NamedTuple):
    name: str
    revision: str | None

    def fetch(self, file: str) -> Path:
        from huggingface_hub import errors, hf_hub_download  # slow to import

        about = f"{HUB_PREFIX}{self.name}/{file}"
        try:
            return Path(hf_hub_download(self.name, file, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            raise _MissingFile(
                f"{about} does not exist. Give the path of the model's file in the repository."
            ) from None
        except errors.LocalEntryNotFoundError:
            raise _MissingFile(
                f"{about} is not in the cache, and the hub is out of reach or refuses it. "
                "Check the name and the connection, or give a local file."
            ) from None
        except (errors.HfHubHTTPError, ValueError) as error:
            raise UserError(
                f"{about} cannot be downloaded: {str(error).strip().splitlines()[0]}\n"
                "Check the name and the revision. A private or gated model needs `hf auth login`."
            ) from None
        except OSError as error:
            raise RunFailed(f"The download of {about} failed: {error}") from error


def download(address: str) -> Path:
    parts = _ADDRESS.fullmatch(address)
    if parts is None or not _is_inside(parts[3]):
        raise UserError(
            f"{address} does not name a file. Write hf://OWNER/REPO/PATH, "
            "such as hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx."
        )
    repository, file = _Repository(parts[1], parts[2] and unquote(parts[2])), parts[3]
    model, folder = repository.fetch(file), posixpath.dirname(file)
    if is_program_name(model):
        for name in weights_names(model):
            with contextlib.suppress(_MissingFile):  # the frontend says so if none is there
                repository.fetch(posixpath.join(folder, name))
                break
    else:
        for location in filter(_is_inside, _external_files(model)):
            repository.fetch(posixpath.normpath(posixpath.join(folder, location)))
    return model


def blob_folders(file: Path, model_folder: Path) -> list[Path]:
    """The folders that a file may link into, if it lies with the model in a cached snapshot.

    The hub's cache keeps a file's content in its repository's blobs, or in those that all share.
    """
    for snapshots in model_folder.parents:
        repository = snapshots.parent
        cached = snapshots.name == "snapshots" and repository.name.startswith("models--")
        if cached and file.parent.resolve().is_relative_to(snapshots):
            return [repository / "blobs", repository.parent / "blobs"]
    return []


def _is_inside(relative: str) -> bool:
    path = PureWindowsPath(relative)  # which knows both separators, and drives
    return bool(relative) and not path.anchor and ".." not in path.parts


def _external_files(model: Path) -> list[str]:
    """None for a file that is not ONNX, which the frontend then refuses."""
    try:
        return sorted(set(_locations(onnx.load_model_from_string(model.read_bytes()))))
    except DecodeError:
        return []


def _locations(message: Message) -> Iterator[str]:
    """Tensors lie at any depth: in attributes, subgraphs and functions too."""
    if isinstance(message, onnx.TensorProto):
        yield from (str(entry.value) for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _locations(child)
