"""Datasets, images and jobs files, as people save them."""

import contextlib
import io
import random
import shlex
from pathlib import PureWindowsPath

import numpy as np
import pytest
import zarr
from PIL import Image

import tensortap
from tensortap.pipeline.ir.graph import Input
from tensortap.workflows.batch.jobs_file import read_jobs
from tensortap.workflows.inputs import datasets
from tensortap.workflows.inputs.samples import SampleReader
from tensortap.workflows.options.groups import Preprocessing
from tests.support.batches import conv_model, save_samples
from tests.support.models import build, node, normal, saved

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
JOBS = """
dataset = "data"
output = "results.zarr"

[[job]]
model = "model.onnx"
precision = ["fp16", "bf16"]

[[job]]
name = "on the NPU"
model = "model.onnx"
target = "ascend310"
keep_fp32 = ["pool"]
"""


def read_image(path, dims=(1, 3, "h", "w"), dtype=np.float32, **flags):
    reader = SampleReader([Input("x", np.dtype(dtype), dims)], Preprocessing.of(flags))
    return reader.read(str(path))["x"]


def mutations(content, count):
    choose = random.Random(0)
    for _ in range(count):
        changed = bytearray(content)
        for _ in range(choose.randint(1, 3)):
            changed[choose.randrange(min(len(changed), 300))] = choose.choice(b'\0\xff"[]=,1 \nx')
        yield bytes(changed[: choose.choice([None, None, choose.randrange(len(changed))])])


def test_every_form_of_a_dataset_gives_the_same_figures(cli, tmp_path):
    model, x = saved(conv_model(), tmp_path), normal(7, 3, 8, 8)
    for folder in ("named", "plain/deep [1]", "unnamed"):
        (tmp_path / folder).mkdir(parents=True)
    for number, row in enumerate(x):
        np.savez(f"named/{number}.npz", x=row[None], label=number)
        np.savez(f"unnamed/{number}.npz", row[None].astype(np.float64))
        with (tmp_path / f"plain/deep [1]/{number}.NPY").open("wb") as file:
            np.save(file, row)
    (tmp_path / "plain" / "._0.npy").write_text("from macOS")
    (tmp_path / "plain" / "README").write_text("notes")
    group = zarr.create_group("group.zarr")
    group["x"], group["label"] = x, np.arange(3)
    zarr.create_array("array.zarr", data=x[:, None], zarr_format=2)
    results = []
    for dataset in [
        "named",
        "n*/?.npz",
        "unnamed/",
        "plain",
        "plain/deep [1]",
        "group.zarr",
        "array.zarr",
    ]:
        summary = cli("batch", model, dataset, "-o", "run", "--overwrite", "--json").json
        alone = cli(*shlex.split(summary["worst"][0]["command"])[1:], "--json").json
        assert (summary["samples"], summary["failed"]) == (7, []), dataset
        assert alone["tensors"][1]["max"] == summary["tensors"][1]["max"]
        results.append([row | {"peak_sample": None} for row in summary["tensors"]])
    assert all(result == results[0] for result in results)


def test_datasets_that_cannot_be_used(cli, tmp_path):
    model = saved(build([node("Add", "a b", "y")], {"a": [1, 2], "b": [1, 2]}), tmp_path)
    (tmp_path / "empty").mkdir()
    np.save("one.npy", normal(1, 2))
    uneven, huge = zarr.create_group("uneven.zarr"), zarr.create_group("huge.zarr")
    uneven["a"], uneven["b"] = normal(3, 2), normal(4, 2)
    huge.create_array("a", shape=(10**15, 2), chunks=(1, 2), dtype="f4")
    zarr.create_group("other.zarr")["c"] = normal(3, 2)
    for dataset, word in {
        "missing": "does not exist",
        "empty": "0 samples",
        "*.png": "0 samples",
        "one.npy": "under its input's name",
        "uneven.zarr": "'a' {3,2}, 'b' {4,2}",
        "huge.zarr": "10,000,000",
        "other.zarr": "holds 'c'",
    }.items():
        cli("batch", model, dataset, "-o", "run").assert_refused(word)


def test_an_input_is_filled_for_all_samples_or_for_none(cli, tmp_path):
    model = saved(build([node("Add", "a b", "y")], {"a": [1, 2], "b": [1, 2]}), tmp_path)
    for number in range(4):
        np.savez(f"only-a{number}.npz", a=np.float32([[2, 2]]))
        np.savez(f"both{number}.npz", **dict.fromkeys("ab" if number else "a", normal(1, 2)))
    filled = cli("batch", model, "only*", "-o", "filled", "--json")
    assert (filled.json["tensors"][0]["mean"], filled.err.count("filled with ones")) == (3, 1)
    (failure,) = cli("batch", model, "both*", "-o", "run", "--json").json["failed"]
    assert failure["sample"] == "both0.npz" and "other samples hold 'a', 'b'" in failure["error"]


def test_images_are_scaled_and_laid_out_as_the_input_declares(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.PNG")
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    expected = ((PIXELS[..., ::-1] / 255 - mean) / std)[None]
    flags = {"mean": "[0.485, 0.456, 0.406]", "std": list(std), "channel_order": "BGR"}
    np.testing.assert_allclose(read_image(path, **flags), expected.transpose(0, 3, 1, 2), atol=1e-6)
    in_pixels = flags | {"scale": "1", "mean": mean * 255, "std": std * 255}
    np.testing.assert_allclose(read_image(path, (1, 6, 8, 3), **in_pixels), expected, atol=1e-6)
    np.testing.assert_array_equal(read_image(path, ("n", "h", "w", 3), np.uint8), PIXELS[None])
    grey = read_image(path, (1, 1, 6, 8), scale=1)[0, 0]
    np.testing.assert_allclose(grey, PIXELS @ [0.299, 0.587, 0.114], atol=0.51)
    assert read_image(path, size="12 X 20").shape == read_image(path, (1, 3, 12, 20)).shape
    assert read_image(path, (1, 3, 48, None)).shape == (1, 3, 48, 8)


def test_deep_and_rotated_images_are_read_as_a_viewer_shows_them(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(read_image(tmp_path / "deep.png", scale=1)[0, 1], PIXELS[..., 0])
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    Image.fromarray(PIXELS).save(tmp_path / "turned.png", exif=exif)
    turned = read_image(tmp_path / "turned.png", (1, None, None, 3), scale=1)
    np.testing.assert_array_equal(turned[0], np.rot90(PIXELS, -1))


def test_profile_and_batch_read_an_image_alike(cli, tmp_path):
    model = saved(conv_model(), tmp_path)
    Image.fromarray(PIXELS).save("it's.png")
    flags = ["--size", "10x12", "--scale", "1/255", "--mean", "-0.5", "--std", "2", "--json"]
    summary = cli("batch", model, "*.png", "-o", "run", *flags).json
    for command in (
        ["profile", model, "-i", "it's.png", *flags],
        ["profile", model, "-i", "x=it's.png", *flags],
        [*shlex.split(summary["worst"][0]["command"])[1:], "--json"],
    ):
        row = cli(*command).json["tensors"][0]
        assert (row["shape"], row["mean"]) == ([1, 48, 8, 10], summary["tensors"][0]["mean"])


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["--mean", "123.7,116.3,103.5"], "--scale 1"),
        (["--mean", "0.5,0.5"], "3 channels"),
        (["--mean", "half"], "not a number"),
        (["--std", "0"], "above 0"),
        (["--size", "1,3,8,8"], "HEIGHTxWIDTH"),
        (["--size", "99999x99999"], "16384"),
        (["--channel-order", "gbr"], "rgb or bgr"),
        (["--sample", "a.png"], "twice"),
    ],
)
def test_bad_image_flags(cli, tmp_path, flags, word):
    Image.fromarray(PIXELS).save("a.png")
    cli("profile", saved(conv_model(), tmp_path), "-i", "a.png", *flags).assert_refused(word)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("form", ["PNG", "JPEG", "BMP", "TIFF", "WEBP"])
def test_a_damaged_image_gives_an_input_or_a_user_error(tmp_path, form):
    Image.fromarray(PIXELS).save(content := io.BytesIO(), form)
    for changed in mutations(content.getvalue(), 60):
        (tmp_path / "a.png").write_bytes(changed)
        with contextlib.suppress(tensortap.UserError):
            assert read_image(tmp_path / "a.png", size=4).shape == (1, 3, 4, 4)


def test_a_damaged_zarr_group_gives_a_sample_or_a_user_error(tmp_path):
    zarr.create_group(tmp_path / "data")["x"] = normal(3, 2)
    reader = SampleReader([Input("x", np.dtype("f4"), (1, 2))], Preprocessing())
    for path in (tmp_path / "data/x/zarr.json", tmp_path / "data/x/c/0/0"):
        intact = path.read_bytes()
        for changed in mutations(intact, 40):
            path.write_bytes(changed)
            with contextlib.suppress(tensortap.UserError):
                assert list(reader.read(f"{tmp_path}/data[1]")) == ["x"]
        path.write_bytes(intact)


@pytest.fixture
def jobs(tmp_path):
    save_samples(tmp_path / "project" / "data", 8)
    saved(conv_model(), tmp_path / "project")
    (tmp_path / "project" / "jobs.toml").write_text(JOBS)
    return tmp_path / "project" / "jobs.toml"


def test_a_jobs_file_runs_each_job_and_ends_with_their_comparison(jobs, cli):
    printed = cli("batch", jobs)
    assert [line.split()[:6] for line in printed.out.splitlines()[-3:]] == [
        ["model_fp16", "host", "fp16", "8", "0", "1"],
        ["model_bf16", "host", "bf16", "8", "0", "0"],
        ["on_the_NPU", "ascend310", "fp16", "8", "0", "1"],
    ]
    store = jobs.parent / "results.zarr"
    assert cli("show", store).out == printed.out
    alone = tensortap.batch(
        jobs.parent / "model.onnx", jobs.parent / "data", output="alone", precision="bf16"
    )
    assert cli("show", store / "jobs/model_bf16", "--json").json == alone.to_dict() | {
        "computed": 0
    }

    jobs.write_text(JOBS.replace('"bf16"]', '"bf16", "fp32"]'))
    assert [job["computed"] for job in tensortap.batch(jobs).to_dict()["jobs"]] == [0, 0, 8, 0]
    jobs.write_text(JOBS.replace('["pool"]', "[]"))
    cli("batch", jobs).assert_refused("on_the_NPU", "keep_fp32")
    cli("batch", jobs, "--precision", "fp16").assert_refused("Set precision in that file")


def test_a_jobs_file_may_be_typed_and_saved_in_other_ways(jobs):
    clean = read_jobs(jobs)
    typed = JOBS.replace("[[job]]", "[[Jobs]]").replace(
        'keep_fp32 = ["pool"]', 'Keep-FP32 = "pool"'
    )
    jobs.write_text(typed.replace("fp16", "FP16"), "utf-8-sig", newline="\r\n")
    assert read_jobs(jobs) == clean


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("precision", "precison", ["job 1", "'precision'"]),
        ('dataset = "data"', "", ["No dataset"]),
        ('"ascend310"', "ascend310", ["line 12"]),
        ('"ascend310"', '"tpu"', ["'on_the_NPU'", "'tpu'"]),
        ('"ascend310"', "310", ["job 2", "target"]),
        ("on the NPU", "model_fp16", ["2 jobs are named"]),
        ('"bf16"', '"bf16",' * 300, ["256"]),
    ],
)
def test_a_wrong_jobs_file_is_refused_before_any_job_runs(jobs, cli, old, new, words):
    jobs.write_text(JOBS.replace(old, new))
    cli("batch", jobs).assert_refused("jobs.toml", *words)
    assert not (jobs.parent / "results.zarr").exists()


def test_a_damaged_jobs_file_gives_jobs_or_a_user_error(jobs):
    values = ["1", "true", "[]", "[[1]]", "{a=1}", '""', "nan", "-1", "1979-05-27", '"\\u0000"']
    keys = ["name", "job", "output", "model", "size", "mean", "shapes", "seed", "plugin", "blocks"]
    odd = [f"{key} = {value}\n" for key in keys for value in values]
    texts = [text.encode() for line in odd for text in (line + JOBS, JOBS + line)]
    for changed in [*mutations(JOBS.encode(), 300), *texts]:
        jobs.write_bytes(changed)
        with contextlib.suppress(tensortap.UserError):
            assert read_jobs(jobs).jobs


def test_a_windows_glob_is_split_at_its_backslashes(monkeypatch):
    monkeypatch.setattr(datasets, "PurePath", PureWindowsPath)
    monkeypatch.setattr(datasets, "located", str)
    assert datasets._split_glob(r"C:\data\scans\*\*.png") == ("C:/data/scans/", "*/*.png")
