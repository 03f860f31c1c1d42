"""The files of a user's that the manual's examples name."""

import re
from pathlib import Path

import numpy as np
import onnx
import zarr
from PIL import Image

from tests.docs.pages import ROOT, blocks
from tests.support.models import build, node, normal
from tests.support.outside import data_file, paddle_model, real_model

_PIXELS = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
_IMAGE = normal(1, 3, 224, 224)


def _model(path):
    nodes = [node("Conv", "image w", "features", name="Conv_12"), node("Relu", "features", "y")]
    model = build(nodes, {"image": ["n", 3, "h", "w"]}, {"w": normal(4, 3, 1, 1)})
    onnx.save(onnx.shape_inference.infer_shapes(model), path)


def _picture(path):
    Image.fromarray(_PIXELS).save(path)


def _pictures(folder):
    folder.mkdir()
    for name in ("a.png", "b.jpg", "c.png", "d.png"):
        _picture(folder / name)


def _test_data(folder):
    folder.mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(_IMAGE), folder / "input_0.pb")


def _first_block(page, language):
    return next(code for kind, code in blocks(ROOT / "docs" / page) if kind == language)


_MAKERS = {
    "model.onnx": _model,
    "detector.onnx": _model,
    "images": _pictures,
    **dict.fromkeys(("a.png", "b.png", "photo.jpg"), _picture),
    **dict.fromkeys(("a.npy", "b.npy"), lambda path: np.save(path, _PIXELS)),
    "scan.zarr": lambda path: zarr.create_array(path, data=_PIXELS),
    "image.bin": np.repeat(_IMAGE, 4, axis=0).tofile,
    "test_data_set_0": _test_data,
    "ch_PP-OCRv4_det_infer": lambda path: path.symlink_to(paddle_model("det4")),
    "magika.onnx": lambda path: path.symlink_to(real_model("magika")),
    "bytes.npz": lambda path: path.symlink_to(data_file("inputs/magika.npz")),
    "cls_infer": lambda path: path.symlink_to(paddle_model("cls")),
    "cls_fp16.nb": lambda path: path.symlink_to(data_file("arm/cls_fp16.nb")),
    "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx": lambda _: real_model("minilm"),
    "ops.json": lambda path: path.write_text(_first_block("vision.md", "json")),
    "jobs.toml": lambda path: path.write_text(_first_block("batch.md", "toml")),
    "text.npz": lambda _: exec(_first_block("diagnose.md", "python"), {}),
}


def provide(code):
    """Make, in the current folder, each of these files that `code` names."""
    words = {word.rstrip("/") for word in re.findall(r"[\w.:/-]+", code)}
    for name, make in _MAKERS.items():
        if name in words and not Path(name).exists():
            make(Path(name))
