"""No fault in one sample ends a batch."""

import errno
import struct

import numpy as np
import pytest
from onnx import helper
from PIL import Image, ImageFile

import tensortap
from tests.support.models import build, node, saved


class OwnError(Exception):
    pass


FAULTS = [
    OwnError("planted"),
    AttributeError("planted"),
    struct.error("planted"),
    StopIteration("planted"),
    OSError(errno.EIO, "planted"),
    SystemExit("planted"),
]


def save_images(folder, bad):
    """Of four, only the bad one is 5 pixels wide."""
    for number in range(4):
        Image.new("RGB", (5 if number == bad else 4, 4), "white").save(folder / f"{number}.png")


def assert_only_one_failed(result, bad):
    assert result.code == 1, result.err
    (failure,) = result.json["failed"]
    assert (result.json["samples"], failure["sample"]) == (3, f"{bad}.png")
    assert "planted" in failure["error"]


def batch_with_a_decoder_that_raises(fault, bad, cli, folder, monkeypatch):
    def load(image, intact=ImageFile.ImageFile.load):
        if image.width == 5:
            raise fault
        return intact(image)

    save_images(folder, bad)
    monkeypatch.setattr(ImageFile.ImageFile, "load", load)
    model = saved(build([node("Relu", "x", "y")], {"x": [1, 3, "h", "w"]}), folder)
    return cli("batch", model, "*.png", "-o", "run", "--json")


@pytest.mark.parametrize("bad", [0, 3], ids=["tried before the run", "met in the run"])
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: type(fault).__name__)
def test_a_decoder_may_raise_anything(cli, tmp_path, monkeypatch, fault, bad):
    result = batch_with_a_decoder_that_raises(fault, bad, cli, tmp_path, monkeypatch)
    assert_only_one_failed(result, bad)


def test_a_lost_connection_is_not_blamed_on_a_sample(cli, tmp_path, monkeypatch):
    result = batch_with_a_decoder_that_raises(ConnectionResetError(), 3, cli, tmp_path, monkeypatch)
    assert (result.code, result.out) == (3, "")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: type(fault).__name__)
def test_a_kernel_may_raise_anything(cli, tmp_path, fault, precision):
    op = f"Raise{type(fault).__name__}{precision}"

    @tensortap.register_op(op, domain="faulty", elementwise=True)
    def kernel(x):
        if x.shape[-1] == 5:
            raise fault
        return np.negative(x)

    save_images(tmp_path, 3)
    model = build([node(op, "x", "y", domain="faulty")], {"x": [1, 3, "h", "w"]})
    model.opset_import.append(helper.make_opsetid("faulty", 1))
    flags = ["--precision", precision, "-o", "run", "--json"]
    assert_only_one_failed(cli("batch", saved(model, tmp_path), "*.png", *flags), 3)
