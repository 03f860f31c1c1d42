"""Sides that hold values: NumPy's files, Polygraphy's JSON and stores, in any layout."""

import base64
import io
import json
import random
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tensortap import Profiler, UserError
from tensortap.workflows.compare.command import compare
from tensortap.workflows.formats.polygraphy import decode_array
from tests.support.devices import write_text_dump
from tests.support.models import build, node, normal, saved
from tests.support.oracles import runtime_tensors, snr_db
from tests.support.outside import polygraphy, real_inputs, real_model


def as_bytes(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def in_base64(array):
    return base64.b64encode(as_bytes(array)).decode()


def write_results(path, *iterations, encode=in_base64):
    results = [
        {"outputs": {name: {"values": {"array": encode(x)}} for name, x in arrays.items()}}
        for arrays in iterations
    ]
    Path(path).write_text(json.dumps({"lst": [["runner", results]]}, indent=4))


def write_folder(path, arrays):
    Path(path).mkdir()
    for name, array in arrays.items():
        np.save(Path(path, name.replace("/", "_").replace(":", "_")), array)


def write_npz(path, arrays, save=np.savez):
    with Path(path).open("wb") as file:
        save(file, **arrays)


WRITERS = {
    "npz": write_npz,
    "compressed": lambda path, arrays: write_npz(path, arrays, np.savez_compressed),
    "fortran": lambda path, xs: write_npz(path, {k: np.asfortranarray(x) for k, x in xs.items()}),
    "big-endian": lambda path, xs: write_npz(path, {k: x.astype(">f8") for k, x in xs.items()}),
    "folder": write_folder,
    "polygraphy": write_results,
    "latin-1": lambda p, xs: write_results(p, xs, encode=lambda x: as_bytes(x).decode("latin-1")),
    "old npz": lambda path, xs: write_results(
        path, xs, encode=lambda x: base64.b64encode(as_bytes(x, np.savez)).decode()
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_the_metrics_are_numpys_whatever_the_blocks(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("tensortap.workflows.formats.npy.BYTES_AT_ONCE", 104)
    feeds = {"x": normal(2, 5, 7, 3)}
    model = build([node("Relu", "x", "/a/out:0"), node("Exp", "/a/out:0", "y")], feeds)
    Profiler(saved(model, tmp_path), blocks=7).run(feeds, output=tmp_path / "run", dump=True)
    exact = runtime_tensors(model, feeds)
    noisy = {name: x + 0.01 * normal(*x.shape, seed=1) for name, x in exact.items()}
    WRITERS[kind](tmp_path / "dump", noisy)
    tensors = compare(tmp_path / "run", tmp_path / "dump").to_dict()["tensors"]
    assert [tensor["name"] for tensor in tensors] == ["/a/out:0", "y"]
    for tensor in tensors:
        x, y = (side[tensor["name"]].ravel().astype(float) for side in (exact, noisy))
        assert tensor["snr_db"] == pytest.approx(snr_db(x, y), abs=1e-3)
        assert tensor["cosine"] == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y))
        assert tensor["max_abs_error"] == pytest.approx(np.abs(x - y).max(), rel=1e-3)


@pytest.mark.parametrize("kind", ["npz", "compressed", "folder", "polygraphy"])
def test_a_big_dump_is_never_held_in_memory(tmp_path, kind):
    small, big = normal(100), np.ones(12_000_000, np.float32)
    WRITERS[kind](tmp_path / "dump", {"big": big, "small": small})
    write_npz(tmp_path / "one", {"small": small})

    def peak(reference):
        tracemalloc.start()
        try:
            assert compare(tmp_path / reference, tmp_path / "dump").verdict == "match"
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    compare(tmp_path / "one", tmp_path / "one")  # loads the compiled loops
    assert peak("one") < big.nbytes / 4
    assert peak("dump") < big.nbytes / 2


def test_a_real_polygraphy_dump_of_the_detector_matches(cli, tmp_path):
    model, feeds = real_model("det4"), real_inputs("det4")
    Path("in.json").write_text(
        json.dumps([{"x": {"array": in_base64(feeds["x"]), "polygraphy_class": "ndarray"}}])
    )
    flags = "--onnxrt --load-inputs in.json --onnx-outputs mark all --save-outputs out.json"
    subprocess.run([*polygraphy(), "run", model, *flags.split()], check=True, capture_output=True)
    Profiler(model).run(feeds, output="run.zarr", dump=True)
    result = cli("compare", "run.zarr", "out.json", "--json").json
    assert (result["verdict"], result["unmatched"]["reference"]) == ("match", [])
    assert [(t["basis"], t["ok"]) for t in result["tensors"]] == [("values", True)] * 330


def test_the_first_iteration_is_compared_unless_another_is_asked_for(cli):
    write_results("out.json", {"y": normal(9)}, {"y": normal(9, seed=1)})
    write_npz("first", {"y": normal(9)})
    result = cli("compare", "first", "out.json")
    assert (result.code, "holds 2 runs" in result.err) == (0, True)
    assert cli("compare", "first", "out.json#2").code == 1
    Path("folder").mkdir()
    write_results("folder/0000000000.json", {"y": normal(9)})
    assert cli("compare", "first", "folder").code == 0


def test_two_single_files_are_compared_whatever_their_names(cli):
    np.save("ours.npy", normal(4, 5))
    np.save("theirs.npy", normal(4, 5) + 1)
    assert cli("compare", "ours.npy", "theirs.npy", "--json").json["first_divergence"] == "ours"


def padded(x, axis, multiple):
    widths = [(0, -length % multiple * (at == axis)) for at, length in enumerate(x.shape)]
    return np.pad(x, widths)


def nc1hwc0(x):
    n, _, h, w = x.shape
    return padded(x, 1, 16).reshape(n, -1, 16, h, w).transpose(0, 1, 3, 4, 2)


def fractal_nz(x):
    x = padded(padded(x, 0, 16), 1, 16)
    return x.reshape(x.shape[0] // 16, 16, -1, 16).transpose(2, 0, 1, 3)


def image(x):
    n, _, h, w = x.shape
    return padded(x, 1, 4).reshape(n, -1, 4, h, w).transpose(0, 3, 1, 4, 2).reshape(n * h, -1, 4)


PACKINGS = [
    ("NHWC", (2, 5, 6, 7), lambda x: x.transpose(0, 2, 3, 1)),
    ("NHWC", (1, 3, 3, 3), lambda x: x.transpose(0, 2, 3, 1)),
    ("NC1HWC0", (2, 19, 3, 5), nc1hwc0),
    ("NC1HWC0", (1, 32, 3, 5), nc1hwc0),
    ("FRACTAL_NZ", (20, 35), fractal_nz),
    ("ImageDefault", (2, 6, 3, 5), image),
]


@pytest.mark.parametrize(("layout", "shape", "pack"), PACKINGS)
def test_a_layout_is_recognised_on_either_side_and_hides_no_fault(
    compare_arrays, layout, shape, pack
):
    x = normal(*shape)
    for sides in ((x, pack(x)), (pack(x), x), (x, pack(x).ravel())):
        result = compare_arrays(*({"y": side} for side in sides)).json
        assert (result["verdict"], result["tensors"][0]["layout"]) == ("match", layout)
    (wrong,) = compare_arrays({"y": x}, {"y": pack(1.1 * x)}).json["tensors"]
    assert (wrong["ok"], wrong["layout"], round(wrong["snr_db"])) == (False, layout, 20)


def test_a_packed_text_dump_is_recognised(cli):
    Path("dumps").mkdir()
    write_text_dump(Path("dumps/y.txt"), nc1hwc0(normal(1, 5, 3, 4)))
    write_npz("plain", {"y": normal(1, 5, 3, 4)})
    assert cli("compare", "plain", "dumps", "--json").json["tensors"][0]["layout"] == "NC1HWC0"


def test_the_padding_of_a_packed_dump_stays_out_of_its_statistics(cli, tmp_path):
    x = normal(1, 5, 3, 4)
    Profiler(saved(build([node("Neg", "x", "y")], {"x": x}), tmp_path)).run({"x": x}, output="run")
    write_npz("packed", {"y": nc1hwc0(-x)})
    (tensor,) = cli("compare", "run", "packed", "--json").json["tensors"]
    assert (tensor["ok"], tensor["basis"]) == (True, "figures")
    assert tensor["other_std"] == pytest.approx(x.std())


def test_swapped_height_and_width_are_no_layout(compare_arrays):
    x = normal(1, 3, 3, 3)
    (tensor,) = compare_arrays({"y": x}, {"y": x.swapaxes(2, 3)}).json["tensors"]
    assert (tensor["ok"], tensor["layout"]) == (False, None)


def test_odd_arrays_are_compared_or_listed(compare_arrays):
    arrays = {
        "scalar": np.float32(2),
        "empty": np.zeros((0, 3)),
        "mask": np.array([True, False]),
        "bytes": np.arange(4, dtype=np.uint8),
        "text": np.array(["a"]),
        "objects": np.array([{}]),
    }
    result = compare_arrays(arrays, arrays).json
    assert (result["verdict"], len(result["tensors"])) == ("match", 4)
    assert result["skipped"]["other"] == ["text", "objects"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("missing", None, "No such file"),
        ("empty.log", b"", "no row"),
        ("cut.npy", as_bytes(normal(9))[:-1], "damaged"),
        ("cut.npz", as_bytes(normal(9), np.savez)[:-30], "damaged"),
        ("inputs.json", b'[{"x": {"array": ""}}]', "--save-outputs"),
        ("cut.json", b'{"lst": [["r", [{"outputs": {"y": {"array": "k05VTVBZAQ', "not a whole"),
        ("torch.json", b'{"lst": [["r", [{"outputs": {"y": {"tensor": ""}}}]]]}', "pickled"),
        ("none.json", b'{"lst": []}', "no tensors"),
    ],
)
def test_bad_files_are_refused(cli, name, content, words):
    if content is not None:
        Path(name).write_bytes(content)
    cli("compare", name, name).assert_refused(name, words)


def test_a_pickled_array_is_refused():
    with pytest.raises(UserError, match="pickled"):
        decode_array({"array": in_base64(np.array([{}]))}, "x")


@pytest.mark.parametrize("kind", ["npz", "compressed", "folder", "polygraphy", "latin-1"])
def test_fuzzed_files_give_a_result_or_a_message(tmp_path, kind):
    for name in ("clean", "fuzzed"):
        WRITERS[kind](tmp_path / name, {"a": normal(1, 2, 2, 2), "b": normal(3)})
    file = tmp_path / "fuzzed" / "a.npy" if kind == "folder" else tmp_path / "fuzzed"
    clean, chance, outcomes = file.read_bytes(), random.Random(0), set()
    for _ in range(150):
        content = bytearray(clean)
        for _ in range(chance.randint(1, 3)):
            content[chance.randrange(len(content))] = chance.choice(b'\x00\xff"9-A{ ,')
        file.write_bytes(content)
        try:
            outcomes.add(compare(tmp_path / "clean", tmp_path / "fuzzed").verdict)
        except UserError:
            outcomes.add("refused")
    assert "refused" in outcomes


def test_a_wrong_transpose_in_a_store_is_no_layout(tmp_path):
    feeds = {"x": normal(1, 3, 3, 3)}
    for name, order in (("right", [0, 1, 2, 3]), ("wrong", [0, 2, 3, 1])):
        model = saved(
            build([node("Transpose", "x", "y", perm=order)], feeds), tmp_path, f"{name}.onnx"
        )
        Profiler(model).run(feeds, output=tmp_path / name, dump=True)
    assert compare(tmp_path / "right", tmp_path / "wrong").first_divergence == "y"
