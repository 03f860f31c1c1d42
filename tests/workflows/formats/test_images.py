"""Images as cameras and editors save them, through both of the ways in which they are read."""

import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

import tensortap
from tests.support.models import build, node, saved

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 4), np.uint8)
RGB = PIXELS[..., :3]


@pytest.fixture
def as_input(tmp_path):
    """The HWC pixels that a model gets."""

    def read(path, channels=3, **flags):
        model = saved(build([node("Relu", "x", "y")], {"x": [1, "h", "w", channels]}), tmp_path)
        return tensortap.Profiler(model).run(path, scale=1, **flags).tensor("y")[0]

    return read


def as_operand(path):
    output = path.with_name("operand.npy")
    tensortap.apply("Rotate", path, output, attributes={"angle": 180}, overwrite=True)
    return np.load(output)[::-1, ::-1]


def exif(*tags):
    """Each tag is its number, type, count and value or offset. A fraction follows at 38."""
    entries = b"".join(struct.pack("<HHII", *tag) for tag in tags)
    return (
        b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + struct.pack("<3I", 0, 1, 2)
    )


TURNED, MAKE_AS_A_FRACTION = (0x0112, 3, 1, 6), (0x010F, 5, 1, 38)


def test_resizing_does_not_weight_colours_by_alpha(as_input, tmp_path):
    pixels = PIXELS.copy()
    pixels[:2, :, 3] = 0
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    halved = as_input(path, 4, size=(3, 4))
    for channels in (slice(3), 3):
        alone = Image.fromarray(pixels[..., channels]).resize((4, 3), Image.Resampling.BILINEAR)
        np.testing.assert_array_equal(halved[..., channels], alone)
    np.testing.assert_array_equal(as_input(path, 3, size=(3, 4)), halved[..., :3])


@pytest.mark.parametrize("white", [65535, 4095, 1023])
@pytest.mark.parametrize("magic", ["P2", "P5"])
def test_a_deep_pgm_is_scaled_by_its_own_white(as_input, tmp_path, magic, white):
    grey = np.linspace(0, white, 48).astype(">u2").reshape(6, 8)
    values = grey.tobytes() if magic == "P5" else " ".join(map(str, grey.flat)).encode()
    (path := tmp_path / "a.pgm").write_bytes(f"{magic} 8 6 {white}\n".encode() + values)
    np.testing.assert_allclose(as_input(path, 1)[..., 0], grey / white * 255, atol=0.51)


def test_a_12_bit_tiff_is_scaled_by_its_own_white(as_input, tmp_path):
    packed = np.frombuffer(bytes.fromhex("400fff"), np.uint8)
    Image.fromarray(packed[None]).save(path := tmp_path / "a.tiff")
    content = path.read_bytes()
    for old, new in [((256, 4, 1, 3), 2), ((258, 3, 1, 8), 12)]:  # the width, and the bits
        content = content.replace(struct.pack("<HHII", *old), struct.pack("<HHII", *old[:3], new))
    path.write_bytes(content)
    assert as_input(path, 1).ravel().tolist() == [64, 255]


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_every_orientation_is_applied_once(as_input, tmp_path, suffix):
    for orientation in range(1, 9):
        image = Image.fromarray(RGB)
        image.getexif()[0x0112] = orientation
        image.save(path := tmp_path / f"a{suffix}", exif=image.getexif())
        np.testing.assert_array_equal(as_input(path), ImageOps.exif_transpose(image))
        np.testing.assert_array_equal(as_operand(path), ImageOps.exif_transpose(image))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("metadata", "turns"),
    [
        (exif(MAKE_AS_A_FRACTION, TURNED), -1),
        (exif(TURNED, (0x011A, 2, 3, 0x6968)), -1),  # a resolution as text
        (exif(TURNED, (0x8769, 4, 1, 10**6)), -1),  # a directory past the end
        (exif((0x0112, 2, 3, 0x6968)), 0),
        (b"Exif\0\0no header", 0),
    ],
    ids=range(5),
)
def test_faulty_metadata_does_not_keep_an_image_from_being_read(
    as_input, tmp_path, metadata, turns
):
    Image.fromarray(RGB).save(path := tmp_path / "a.png", exif=metadata)
    np.testing.assert_array_equal(as_input(path), np.rot90(RGB, turns))
    np.testing.assert_array_equal(as_operand(path), np.rot90(RGB, turns))


def test_a_batch_turns_a_photo_that_has_a_tag_of_the_wrong_type(cli, tmp_path):
    model = saved(build([node("Relu", "x", "y")], {"x": [1, 3, "h", "w"]}), tmp_path)
    Image.fromarray(RGB).save("odd.jpg", exif=exif(MAKE_AS_A_FRACTION, TURNED))
    summary = cli("batch", model, "*.jpg", "-o", "run", "--json").json
    assert (summary["samples"], summary["tensors"][0]["shape"]) == (1, [1, 3, 8, 6])
