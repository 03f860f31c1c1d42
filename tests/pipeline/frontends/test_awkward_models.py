"""Kinds of model on which users of other tools have come to grief."""

import numpy as np
import onnx

from tensortap import Profiler, open_run
from tests.support.commands import peak_bytes
from tests.support.models import build, ints, node, normal, saved
from tests.support.oracles import runtime_tensors


def test_two_quantize_pairs_in_a_row_both_round(tmp_path):
    nodes = [
        node("QuantizeLinear", "x coarse zero", "q1"),
        node("DequantizeLinear", "q1 coarse zero", "d1"),
        node("QuantizeLinear", "d1 fine zero", "q2"),
        node("DequantizeLinear", "q2 fine zero", "y"),
    ]
    feeds = {"x": normal(4, 50)}
    scales = {"coarse": np.float32(0.3), "fine": np.float32(0.007), "zero": np.int8(0)}
    model = build(nodes, feeds, scales)
    expected = runtime_tensors(model, feeds)
    run = Profiler(saved(model, tmp_path), blocks=2).run(feeds)
    np.testing.assert_array_equal(run.tensor("y"), expected["y"])
    shares = [row["at_limits"] for row in run.to_dict()["tensors"]]
    assert shares == [0, None, np.isin(expected["q2"], [-128, 127]).mean(), None]


def test_a_gather_from_a_table_of_over_2_gb_reads_only_its_rows(tmp_path):
    rows, last = 2_100_000, normal(256)
    with (tmp_path / "table.bin").open("wb") as file:  # a sparse file
        file.seek((rows - 1) * last.nbytes)
        file.write(last.tobytes())
    model = build([node("Gather", "table ids", "y")], {"ids": ints(0, 0)})
    table = model.graph.initializer.add(name="table", dims=[rows, 256])
    table.data_type, table.data_location = onnx.TensorProto.FLOAT, onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    np.savez(tmp_path / "in.npz", ids=ints(3, rows - 1))
    flags = ["-i", tmp_path / "in.npz", "--dump", "-o", tmp_path / "run"]
    assert peak_bytes("profile", saved(model, tmp_path), *flags) < 700e6
    np.testing.assert_array_equal(open_run(tmp_path / "run").tensor("y"), [0 * last, last])


def test_a_window_reshape_is_never_tried_at_a_guessed_size(cli, tmp_path):
    nodes = [node("Reshape", "x windows", "y", name="partition")]
    model = saved(build(nodes, {"x": [1, "h", "w"]}, {"windows": ints(-1, 4, 4)}), tmp_path)
    cli("profile", model).assert_refused("--shape x=1,N,N")
    cli("profile", model, "--shape", "x=1,1,1").assert_refused("'partition'", "{1,1,1}")
    result = cli("profile", model, "--shape", "x=1,8,8", "--json")
    assert result.json["tensors"][0]["shape"] == [4, 4, 4]
