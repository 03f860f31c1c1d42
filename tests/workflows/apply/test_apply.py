"""`tensortap apply`, against NumPy."""

import json
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from PIL import Image

from tensortap import UserError
from tensortap.ops.tensors import TensorType
from tensortap.pipeline.engine.streaming import Operation
from tensortap.workflows.apply.command import apply
from tests.ops.vision.test_vision import pixels, same
from tests.support.commands import peak_bytes
from tests.support.mutations import mutations

PHOTO = pixels(37, 22, 3)


def save(path, array):
    match Path(path).suffix:
        case ".npy":
            np.save(path, array)
        case ".zarr":
            zarr.create_array(path, data=array, chunks=(8, 5, *array.shape[2:]))
        case _:
            Image.fromarray(array).save(path)
    return path


def load(path):
    readers = {".npy": np.load, ".zarr": lambda path: zarr.open_array(path)[...]}
    return np.asarray(readers.get(Path(path).suffix, Image.open)(path))


def files():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("source", [".npy", ".zarr", ".png"])
@pytest.mark.parametrize("target", [".npy", ".zarr", ".tiff"])
def test_rotate_between_any_two_formats(cli, source, target):
    arguments = [save(f"in{source}", PHOTO), "-a", "angle=270", "-o", f"out{target}"]
    result = cli("apply", "Rotate", *arguments, "--blocks", 16, "--threads", 2, "--json").json
    output = {"path": str(Path(f"out{target}").absolute()), "shape": [22, 37, 3], "dtype": "uint8"}
    assert result == {"op": "Rotate", "outputs": [output], "blocks": 16}
    same(load(f"out{target}"), np.rot90(PHOTO))
    assert files() == [f"in{source}", f"out{target}"]


@pytest.mark.parametrize(
    ("op", "count", "attributes", "expected"),
    [
        ("rotate", 1, [], lambda x: np.rot90(x, -1)),
        ("Add", 2, [], lambda x: x + x),
        ("Multiply", 2, ["scale = 0.5f"], lambda x: x * x / 2),
        ("Transpose", 1, ["axes=[1, 0]"], np.transpose),
        ("Tile", 1, ["repeats=3,2"], lambda x: np.tile(x, (3, 2))),
        ("Hstack", 3, [], lambda x: np.hstack([x] * 3)),
        ("Sort", 1, ["axis=0", "descending=True"], lambda x: np.sort(x, 0)[::-1]),
        ("Reduce", 1, ["operation=MAX", "over=width"], lambda x: x.max(1)),
        ("ConvertTo", 1, ["dtype=int16"], lambda x: x.astype(np.int16)),
    ],
)
def test_operators_in_blocks(cli, op, count, attributes, expected):
    x = pixels(37, 22, dtype=np.float16) / 4
    flags = [word for attribute in attributes for word in ("-a", attribute)]
    result = cli("apply", op, *[save("x.zarr", x)] * count, *flags, "-o", "y.npy", "--blocks", 8)
    assert result.code == 0, result.err
    same(load("y.npy"), expected(x))


def test_split_into_grey_images_and_merge_them_again(cli):
    save("in.png", PHOTO)
    cli("apply", "Split", "in.png", "-o", "r.png", "-o", "g.bmp", "-o", "b.zarr", "--blocks", 4)
    same(load("g.bmp"), PHOTO[..., 1])
    cli("apply", "Merge", "b.zarr", "g.bmp", "r.png", "-o", "bgr.png")
    same(load("bgr.png"), PHOTO[..., ::-1])


def test_files_as_other_programs_save_them(cli):
    x = pixels(700, 900, dtype=np.float32)
    np.save("columns.npy", np.asfortranarray(x.astype(">f4")))
    zarr.create_array("old.zarr", data=x.astype(">f4"), chunks=(600, 500), zarr_format=2)
    zarr.create_array("shards.zarr", data=x, chunks=(100, 100), shards=(400, 400))
    for name in ("columns.npy", "old.zarr", "shards.zarr"):
        apply("Rotate", name, "out.npy", attributes={"angle": 180}, blocks=4, overwrite=True)
        same(load("out.npy"), x[::-1, ::-1])


def test_an_image_is_read_as_a_viewer_shows_it(cli):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    palette = Image.fromarray(PHOTO).quantize(16)
    palette.save("phone.png", exif=exif)
    apply("Rotate", "phone.png", "out.npy", attributes={"angle": 270})
    same(load("out.npy"), np.asarray(palette.convert("RGB")))


def test_on_a_cluster(cli):
    save("a.png", PHOTO), save("b.zarr", PHOTO)
    result = cli("apply", "Add", "a.png", "b.zarr", "-o", "c.zarr", "--workers", 1, "--blocks", 8)
    assert result.code == 0, result.err
    same(load("c.zarr"), PHOTO + PHOTO)


def test_the_whole_process_takes_less_memory_than_the_image(tmp_path):
    x = zarr.create_array(tmp_path / "x.zarr", shape=(12288, 12288), dtype="f4", chunks=(1024,) * 2)
    corner = x[:1500, :1100] = pixels(1500, 1100, dtype=np.float32)
    arguments = ["-a", "angle=270", "-o", tmp_path / "y.zarr", "--threads", 2]
    assert peak_bytes("apply", "Rotate", tmp_path / "x.zarr", *arguments) < x.nbytes
    same(zarr.open_array(tmp_path / "y.zarr")[-1100:, :1500], np.rot90(corner))


def test_blocks_follow_the_chunks_of_the_input():
    image = TensorType((25_001, 25_001, 4), np.dtype(np.uint8))

    def block(grain):
        return Operation("Rotate", {}, (image,), (grain,), image).blocks(None)[0].shape

    assert block((1, 1, 1)) == (1563, 1563, 4)
    assert block((16, 25_001, 4))[0] == 25_001  # rows become columns


def test_only_its_own_output_is_replaced(cli):
    save("in.npy", PHOTO), save("theirs.zarr", PHOTO)
    rotate = ("apply", "Rotate")
    cli(*rotate, "in.npy", "-o", "theirs.zarr", "--overwrite").assert_refused("did not write it")
    assert cli(*rotate, "in.npy", "-o", "ours.zarr").code == 0
    cli(*rotate, "in.npy", "-o", "ours.zarr").assert_refused("--overwrite")
    assert cli(*rotate, "ours.zarr", "-o", "ours.zarr", "--overwrite").code == 0
    same(load("ours.zarr"), np.rot90(PHOTO, 2))
    Path("theirs.zarr/c/3/1/0").write_bytes(b"damaged")
    failed = cli(*rotate, "theirs.zarr", "-o", "ours.zarr", "--overwrite", "--blocks", 16)
    failed.assert_refused("theirs.zarr cannot be read")
    same(load("ours.zarr"), np.rot90(PHOTO, 2))
    assert files() == ["in.npy", "ours.zarr", "theirs.zarr"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("Rotat in.npy -o y.npy", ["Did you mean 'Rotate'"]),
        ("Rotate none.npy -o y.npy", ["none.npy does not exist"]),
        ("Rotate in.npy -o y.txt", [".npy, .zarr"]),
        ("Rotate in.npy -o none/y.npy", ["not a writable folder"]),
        ("Rotate in.npy -o y.npy -o z.npy", ["one output, not 2"]),
        ("Rotate in.npy -a angle=45 -o y.npy", ["90, 180 or 270"]),
        ("Rotate in.npy -a degrees=90 -o y.npy", ["no attribute 'degrees'", "angle"]),
        ("Rotate in.npy -a 90 -o y.npy", ["NAME=VALUE"]),
        ("Rescale in.npy -a scale=1,5 -o y.npy", ["a number, not '1,5'"]),
        ("Split in.npy -o y.npy", ["each of 3 channels"]),
        ("Split in.npy -o y.npy -o ./y.npy -o z.npy", ["same path"]),
        ("ConvertTo in.npy -a dtype=float -o y.png", ["float32", "uint8 pixels"]),
        ("Tile in.npy -a repeats=9999999,9999999,1 -o y.zarr", ["limit of 100,000 blocks"]),
        ("Tile in.npy -a repeats=999,999,1 -o y.zarr --blocks 1", ["1 GiB", "--blocks"]),
        ("Rotate group.zarr -o y.npy", ["Zarr group"]),
        ("Rotate pickled.zarr -o y.npy", ["pickled.zarr cannot be read", "pickle"]),
    ],
)
def test_refusals_write_nothing(cli, arguments, words):
    save("in.npy", PHOTO)
    zarr.create_group("group.zarr")
    zarr.create_array("pickled.zarr", data=PHOTO, zarr_format=2, filters=[numcodecs.Pickle()])
    cli("apply", *arguments.split()).assert_refused(*words)
    assert files() == ["group.zarr", "in.npy", "pickled.zarr"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["x.npy", "x.png", "x.jpg", "x.zarr/zarr.json"])
def test_damaged_files_give_a_result_or_a_refusal(cli, name):
    source = save(Path(name).parts[0], PHOTO[:9, :6])
    if name.endswith(".json"):
        Path(name).write_text(json.dumps(json.loads(Path(name).read_text())))
    refused = 0
    for content in mutations(Path(name).read_bytes(), 60):
        Path(name).write_bytes(content)
        try:
            apply("Rotate", source, "y.npy", overwrite=True, threads=1)
        except UserError as error:
            refused += bool(str(error))
    assert refused > 10
