"""Nothing is lost when a store or a file is replaced: not by a kill, a rival or a full disk."""

import functools
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensortap
from tests.support.faults import overflow
from tests.support.models import build, node, normal, saved
from tests.support.outside import unavailable
from tests.support.replacing import Runs, assert_one_writer_wins, before_each_change
from tests.support.services import running

KINDS = ["profile", "diagnosis", "transdata", "batch", "jobs", "apply"]
RELEASED = Path(__file__).parents[2] / "data" / "stores"


def after_each_kill(folder, action):
    """Copies of `folder`, as a kill before each of the action's changes would leave it."""
    copies = []

    def copy():
        copies.append(shutil.copytree(folder, f"killed/{len(copies)}"))

    with before_each_change(copy):
        assert action().code == 0
    copy()
    return list(map(Path, copies))


@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_overwrite_leaves_one_whole_run_and_the_next_clears_up(cli, tmp_path, kind):
    runs = Runs(cli, tmp_path, kind)
    for folder, factor in [("out", 2), ("clean", 4)]:
        Path(folder).mkdir()
        assert runs.write(f"{folder}/run.zarr", factor).code == 0
    copies = after_each_kill("out", lambda: runs.write("out/run.zarr", 3))
    seen = [runs.read(copy / "run.zarr") for copy in copies]
    assert seen == sorted(seen) and set(seen) == {2, 3}
    for copy in copies[::3]:
        assert runs.write(copy / "run.zarr", 4).code == 0
        assert runs.files(copy) == runs.files("clean")
        assert not list(copy.rglob(".*"))


@pytest.mark.parametrize("kind", ["profile", "jobs"])
def test_a_killed_first_run_never_blocks_its_place(cli, tmp_path, kind):
    runs = Runs(cli, tmp_path, kind)
    Path("out").mkdir()
    for copy in after_each_kill("out", lambda: runs.write("out/run.zarr", 2)):
        assert runs.write(copy / "run.zarr", 2).code == 0
        assert runs.files(copy) == runs.files("out")


@pytest.mark.parametrize(
    ("kind", "first"),
    [("profile", True), ("profile", False), ("batch", False), ("jobs", False), ("apply", False)],
)
def test_of_two_writers_one_wins(cli, tmp_path, kind, first):
    runs = Runs(cli, tmp_path, kind)
    assert runs.write("run.zarr", 2).code == 0
    shutil.copytree("run.zarr", "local")
    reset = functools.partial(shutil.rmtree, "run.zarr") if first else lambda: None
    assert_one_writer_wins(runs, "run.zarr", lambda: runs.files("run.zarr"), reset)


def test_a_run_that_fails_leaves_the_old_one(cli, tmp_path):
    feeds = {"ids": np.array([1])}
    model = saved(build([node("Gather", "table ids", "y")], feeds, {"table": normal(3)}), tmp_path)
    profiler = tensortap.Profiler(model)
    profiler.run(feeds, output="run", dump=True)
    with pytest.raises(tensortap.UserError):
        profiler.run({"ids": np.array([7])}, output="run", dump=True, overwrite=True)
    assert tensortap.open_run("run").tensor("y") == normal(3)[1]
    assert sorted(path.name for path in Path("run").iterdir()) == ["tensors", "zarr.json"]


def test_an_open_run_never_reads_the_arrays_of_a_later_one(cli, tmp_path):
    runs = Runs(cli, tmp_path, "profile")
    runs.write("run", 2)
    run = tensortap.open_run("run")
    runs.write("run", 3)
    with pytest.raises(tensortap.UserError, match="overwritten"):
        run.tensor("y")


def test_a_killed_overwrite_of_a_batch_is_resumed(cli, tmp_path):
    runs = Runs(cli, tmp_path, "batch")
    runs.write("run", 2)
    copies = after_each_kill("run", lambda: runs.write("run", 3))
    last = [copy for copy in copies if runs.read(copy) == 2][-1]
    assert "the earlier run" in cli("show", last).err
    assert tensortap.batch("3.onnx", "data", output=last, overwrite=True).to_dict()["computed"] == 0
    assert runs.read(last) == 3


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_a_released_store_is_overwritten_and_other_files_stay(cli, tmp_path, kind):
    runs = Runs(cli, tmp_path, "profile")
    shutil.copytree(RELEASED / f"{kind}.zarr", "v[12].zarr")
    shutil.copytree(RELEASED / "profile.zarr", "v1.zarr")
    Path("v[12].zarr/notes.txt").touch()
    assert runs.write("v[12].zarr", 2).code == runs.write("clean", 2).code == 0
    assert runs.files("v[12].zarr") == ["notes.txt", *runs.files("clean")]
    assert runs.files("v1.zarr") == runs.files(RELEASED / "profile.zarr")


def test_what_a_killed_first_write_of_the_last_release_left_is_cleared(cli, tmp_path):
    runs = Runs(cli, tmp_path, "diagnosis")
    Path("run").mkdir()
    Path("run", f"{'5e' * 16}.partial").write_text('{"zarr_f')
    assert runs.write("run", 2).code == 0
    assert runs.files("run") == ["zarr.json"]


def fixable(seed):
    """Saves a model with external weights that overflows fp16."""
    nodes, weights, _ = overflow("product", "y")
    weights["w"] = normal(128, 128, seed=seed)
    model = build([node("MatMul", "x w", "product"), *nodes], {"x": [1, 128]}, weights)
    onnx.save(model, f"{seed}.onnx", save_as_external_data=True, location=f"{seed}.data")
    return ["diagnose", f"{seed}.onnx", "--precision", "fp16", "--fill", "random", "--overwrite"]


def test_a_fixed_model_is_never_beside_the_weights_of_another(cli):
    def content(folder):
        return [(folder / name).read_bytes() for name in ("m.onnx", "m.onnx.data")]

    Path("out").mkdir()
    cli(*fixable(1), "--fix", "out/m.onnx")
    Path("out/m.onnx").write_bytes(b"the old model")
    old, command = content(Path("out")), fixable(2)
    copies = after_each_kill("out", lambda: cli(*command, "--fix", "out/m.onnx")._replace(code=0))
    for copy in copies:
        assert not (copy / "m.onnx").exists() or content(copy) in (old, content(Path("out")))


@pytest.fixture
def disk(tmp_path):
    """A real file system of 256 KiB, in a mount namespace of a process of its own."""
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=256k tmpfs "$0" && echo mounted && exec sleep 600'
    unshare = shutil.which("unshare") or unavailable("needs `unshare` on PATH")
    command = [unshare, "-rm", "sh", "-c", script, tmp_path / "disk"]
    with running(command, stdout=subprocess.PIPE) as process:
        if not process.stdout.readline():
            pytest.skip("this system lets no user mount a file system")
        yield Path(f"/proc/{process.pid}/root{tmp_path}/disk")


def fill(disk):
    with (disk / "filler").open("wb", buffering=0) as file:
        file.write(bytes(shutil.disk_usage(disk).free))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("kind", KINDS)
def test_a_full_disk_is_called_one_and_the_old_run_stays(cli, tmp_path, disk, kind):
    runs = Runs(cli, tmp_path, kind)
    assert runs.write(disk / "run.zarr", 2).code == 0
    fill(disk)
    result = runs.write(disk / "run.zarr", 3)
    assert result.code == 3 and "disk is full" in result.err and "both" in result.err, result.err
    assert runs.read(disk / "run.zarr") == 2


@pytest.mark.parametrize(
    "command",
    [
        "show run y --overwrite --save {}.npy",
        "report run --overwrite -o {}.html",
        "report run --overwrite -o {}.json",
        "apply Rotate pixels.npy --overwrite -o {}.png",
        "diagnose 1.onnx --precision fp16 --fill random --overwrite --fix {}.onnx",
    ],
)
def test_a_full_disk_is_called_one_and_the_old_file_stays(cli, disk, command):
    fixable(1)
    np.save("pixels.npy", np.ones((4, 4, 3), np.uint8))
    cli("profile", "1.onnx", "--shape", "x=1,128", "--dump", "-o", "run")
    arguments = command.format(disk / "file").split()
    (disk / Path(arguments[-1]).name).touch()  # so that replacing it frees nothing
    fill(disk)
    before, result = contents(disk), cli(*arguments)
    assert result.code == 3 and "disk is full" in result.err, result.err
    assert contents(disk) == before


def test_an_incomplete_dump_that_filled_the_disk_is_overwritten(cli, tmp_path, disk):
    runs = Runs(cli, tmp_path, "profile")
    (disk / "run/tensors").mkdir(parents=True)
    mark = '{"attributes": {"tensortap": {"format_version": 1, "kind": "profile"}}}'
    (disk / "run/zarr.json").write_text(mark)
    fill(disk / "run/tensors")
    assert runs.write(disk / "run", 2).code == 0
    assert runs.read(disk / "run") == 2
