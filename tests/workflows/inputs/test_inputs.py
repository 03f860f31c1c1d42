"""Input files as users have them. Each must give the figures of the same arrays in an .npz."""

import base64
import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tensortap import UserError
from tensortap.pipeline.ir.graph import Input
from tensortap.workflows.inputs.given import read_argument
from tensortap.workflows.inputs.samples import SampleReader
from tensortap.workflows.options.groups import Preprocessing
from tests.support.models import build, node, normal, saved
from tests.support.mutations import mutations

A, B = normal(2, 3, 4), normal(2, 3, 4, seed=1)


@pytest.fixture
def profile(cli, tmp_path):
    """Of a - b, with an open batch that the two share."""
    model = build([node("Sub", "a b", "y")], {"a": ["n", 3, 4], "b": ["n", 3, 4]})
    return lambda *flags: cli("profile", saved(model, tmp_path), *flags, "--json")


def assert_read(result):
    assert result.code == 0, result.err
    (row,) = result.json["tensors"]
    assert (row["shape"], row["max"], row["min"]) == ([2, 3, 4], (A - B).max(), (A - B).min())


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npy_claiming(shape):
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + A.tobytes()


def npz(content, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr(zipfile.ZipInfo("a.npy"), content, method)
    return file.getvalue()


def pb(array, name="", **changes):
    tensor = numpy_helper.from_array(array, name)
    for field in changes:
        tensor.ClearField(field)
    tensor.MergeFrom(onnx.TensorProto(**changes))
    return tensor.SerializeToString()


def sample(**contents):
    return {name: {"array": base64.b64encode(x).decode()} for name, x in contents.items()}


def as_json(content):
    return json.dumps(content).encode()


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return name


def test_raw_files_take_their_shape_from_the_flag_or_another_input(profile):
    A.tofile("a.bin"), B.tofile("b.RAW"), np.save("b.npy", B)
    assert_read(profile("-i", "a=a.bin", "-i", "b=b.RAW", "--shape", "a=2,3,4"))
    assert_read(profile("-i", "a=a.bin", "-i", "b=b.npy"))


def test_a_raw_file_takes_the_type_that_the_model_declares(cli, tmp_path):
    ids = np.array([[3, -(2**40)]])
    ids.tofile("ids.bin")
    model = saved(build([node("Neg", "ids", "y")], {"ids": ids}), tmp_path)
    (row,) = cli("profile", model, "-i", "ids.bin", "--json").json["tensors"]
    assert (row["shape"], row["min"], row["max"]) == ([1, 2], -3, 2**40)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (A.tobytes(), ["96 bytes", "takes 48", "float64", "--shape a=2,3,4"]),
        (A[0].astype("f2").tobytes(), ["float16, convert it to float32"]),
        (b"12345", ["a.bin has 5 bytes"]),
        (b"", ["empty"]),
    ],
    ids=range(4),
)
def test_a_raw_file_of_another_size_is_never_guessed_at(profile, content, words):
    profile("-i", f"a={write('a.bin', content)}").assert_refused(*words)


def test_tensor_files_go_by_the_flag_or_by_their_own_names(profile):
    write("first.pb", pb(A, "a")), write("second.pb", pb(B, "a")), write("nameless.pb", pb(B))
    assert_read(profile("-i", "first.pb", "-i", "b=second.pb"))
    profile("-i", "nameless.pb").assert_refused("-i NAME=nameless.pb")


@pytest.mark.parametrize(
    "tensors", [[pb(A), pb(B)], [pb(B, "b"), pb(A, "a")], [pb(A, "old"), pb(B, "b")]], ids=range(3)
)
def test_a_test_data_folder_goes_by_name_or_else_by_number(profile, tensors):
    for number, content in enumerate(tensors):
        write(f"zoo/test_data_set_2/input_{number}.pb", content)
    write("zoo/test_data_set_2/output_0.pb", pb(A - B, "y"))
    write("zoo/test_data_set_10/input_0.pb", pb(B))
    assert_read(profile("-i", "zoo/test_data_set_2"))
    assert_read(result := profile("-i", "zoo"))
    assert "test_data_set_2 is used" in result.err


def test_folders_that_do_not_fit(profile):
    write("many/input_2.pb", pb(A)), write("other/a.npy", npy(A))
    profile("-i", "many").assert_refused("one input too many")
    profile("-i", "other").assert_refused("no input_0.pb")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_polygraphy_inputs(profile, encoding):
    first = sample(a=npy(A), b=npy(np.asfortranarray(B.astype(">f4"))))
    Path("bare.json").write_text(json.dumps(first), encoding)
    Path("list.json").write_text(json.dumps([first, sample(a=npy(B), b=npy(A))]), encoding)
    assert_read(profile("-i", "bare.json"))
    assert_read(result := profile("-i", "list.json"))
    assert "2 samples; the first is used" in result.err


def peak_of_reading(file):
    """The refusal or None, and the most bytes that were allocated at once."""
    tracemalloc.start()
    try:
        read_argument(file, SampleReader([Input("a", A.dtype, None)], Preprocessing()))
        return None, tracemalloc.get_traced_memory()[1]
    except UserError as error:
        return str(error), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


FAULTY = [
    ("x.npy", npy_claiming((10**9,)), "truncated"),
    ("x.npy", npy_claiming((10**6, 10**6)), "limit of 8 GiB"),
    ("x.npy", npy_claiming((-1, 4)), "damaged"),
    ("x.npy", npy(A) + npy(B), "longer than one array"),
    ("x.npy", b"0.5, 0.25", "not an .npy or .npz file"),
    ("x.npz", npz(npy_claiming((10**9,))), "'a' in x.npz is truncated"),
    ("x.npz", npz(npy(A), zipfile.ZIP_BZIP2), "not compressed as NumPy"),
    ("x.pb", pb(A, dims=[10**9]), "damaged"),
    ("x.pb", pb(A, dims=[-1, 4]), "damaged"),
    ("x.pb", pb(A, data_location=onnx.TensorProto.EXTERNAL), "another file"),
    ("x.pb", pb(np.array(["text"], object)), "not a tensor of numbers"),
    ("x.pb", build([node("Neg", "a", "y")], {"a": A}).SerializeToString(), "as an ONNX tensor"),
    ("x.json", as_json(sample(a=npy_claiming((10**9,)))), "'a' in x.json"),
    ("x.json", as_json({"a": A.tolist()}), "not an array as Polygraphy saves it"),
    ("x.json", as_json({"lst": [], "polygraphy_class": "RunResults"}), "--save-inputs"),
    ("x.json", b"[]", "--save-inputs"),
    ("x.json", b"[" * 100_000, "not valid JSON"),
]


@pytest.mark.parametrize(("file", "content", "words"), FAULTY, ids=range(len(FAULTY)))
def test_a_faulty_file_is_refused_in_little_memory(cli, file, content, words):
    refusal, peak = peak_of_reading(write(file, content))
    assert words in refusal
    assert peak < 50e6


WHOLE = {
    "x.npy": npy(A),
    "x.npz": npz(npy(A)),
    "stored.npz": npz(npy(A), zipfile.ZIP_STORED),
    "x.pb": pb(A[0, 0], "a"),
    "set/input_0.pb": pb(A[0, 0].astype("f2"), "a", raw_data=None, int32_data=[1, 2, 3, 4]),
    "x.json": as_json([sample(a=npy(A))]),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", WHOLE)
def test_damaged_files_give_a_result_or_a_refusal(cli, file):
    argument = Path(write(file, WHOLE[file])).parts[0]
    assert peak_of_reading(argument)[0] is None
    outcomes = []
    for content in mutations(WHOLE[file], 300):
        write(file, content)
        outcomes.append(peak_of_reading(argument))
    refusals, peaks = zip(*outcomes, strict=True)
    assert any(refusals)
    assert max(peaks) < 50e6


def test_damaged_raw_files_give_a_result_or_a_refusal(profile):
    for content in mutations(A[0].tobytes(), 25):
        result = profile("-i", f"a={write('a.bin', content)}")
        assert result.code == (0 if len(content) == A[0].nbytes else 2), result.err
