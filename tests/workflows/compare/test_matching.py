"""Which tensors are paired, when ops are fused and names are changed or reused."""

from pathlib import Path

import numpy as np
import pytest

from tensortap import Profiler
from tensortap.workflows.compare.command import compare
from tests.support.devices import (
    FOOTER,
    device_rows,
    printed_names,
    table_lines,
    with_wrong_layer,
    write_log,
)
from tests.support.models import build, node, normal, saved
from tests.support.oracles import runtime_tensors


def true_names(rows):
    return dict(zip(printed_names(rows), (row.tensor for row in rows), strict=True))


@pytest.mark.parametrize("seed", range(1, 5))
def test_branches_may_run_in_any_order(example, tmp_path, seed):
    rows = device_rows(example.model, example.feeds, seed)
    log = write_log(tmp_path / "log", table_lines(rows) + FOOTER)
    tensors = compare(example.store, log).to_dict()["tensors"]
    assert {tensor["other"]: tensor["name"] for tensor in tensors} == true_names(rows)
    assert all(tensor["ok"] for tensor in tensors)


@pytest.mark.parametrize(
    "wrong", ["relu6_0", "norm_3", "add_1", "relu6_11", "relu6_20", "pool_0", "resize_0", "mask_0"]
)
def test_a_wrong_layer_is_named_whichever_side_is_the_log(example, tmp_path, wrong):
    tensors = runtime_tensors(with_wrong_layer(example.model, wrong), example.feeds)
    rows = [row._replace(values=tensors[row.tensor].astype(np.float16)) for row in example.rows]
    log = write_log(tmp_path / "wrong.log", table_lines(rows) + FOOTER)
    right = write_log(tmp_path / "right.log", table_lines(example.rows) + FOOTER)
    assert compare(example.store, log).first_divergence == wrong
    assert true_names(rows)[compare(log, example.store).first_divergence] == wrong
    assert true_names(rows)[compare(right, log).first_divergence] == wrong


def test_a_forgotten_activation_is_blamed_on_its_own_layer(example, tmp_path):
    model = with_wrong_layer(example.model, "relu6_5")
    clip = next(x for x in model.graph.node if x.output[0] == "right")
    clip.CopyFrom(node("Identity", clip.input[:1], "relu6_5"))
    model.graph.node.remove(next(x for x in model.graph.node if x.op_type == "Mul"))
    tensors = runtime_tensors(model, example.feeds)
    rows = [row._replace(values=tensors[row.tensor]) for row in example.rows]
    log = write_log(tmp_path / "log", table_lines(rows) + FOOTER)
    assert compare(example.store, log).first_divergence == "relu6_5"


def test_a_layer_that_changes_the_shape_is_named(example, tmp_path):
    rows = [
        row._replace(values=row.values.repeat(2, 2)) if at >= 9 else row
        for at, row in enumerate(example.rows)
    ]
    log = write_log(tmp_path / "log", table_lines(rows) + FOOTER)
    assert compare(example.store, log).first_divergence == rows[9].tensor


def test_a_log_of_another_input_size_is_refused(cli, example):
    rows = [
        row._replace(values=row.values[:, :, 1:]) for row in example.rows if row.values.shape[2] > 1
    ]
    write_log(Path("log"), table_lines(rows) + FOOTER)
    cli("compare", example.store, "log").assert_refused("too few", "same input shapes")


def test_a_faulty_copy_to_the_host_is_found(example, tmp_path):
    mask = next(row for row in example.rows if row.tensor == "mask_0")
    copy = mask._replace(op="io_copy", buffer="mask_0/target_trans", values=mask.values * 0)
    log = write_log(tmp_path / "log", table_lines([*example.rows, copy]) + FOOTER)
    result = compare(example.store, log).to_dict()
    assert result["first_divergence"] == "mask_0"
    assert [t["other"] for t in result["tensors"] if not t["ok"]] == ["mask_0/target_trans_reuse0"]


@pytest.mark.parametrize(("slip", "first"), [(0, None), (0.5, "norm1")])
def test_a_folded_renamed_copy(tmp_path, slip, first):
    plain, folded, weights, feeds = [], [], {}, {"x": normal(1, 4, 6, 6)}
    for at, (x, y) in enumerate([("x", "x"), ("relu0", "act0"), ("relu1", "act1")]):
        w, (scale, bias, mean, root) = normal(4, 4, 1, 1, seed=at), normal(4, 4, seed=at)
        variance = root**2 + 1
        factor = scale / np.sqrt(variance + np.float32(1e-5))
        terms = {"w": w, "s": scale, "b": bias, "m": mean, "v": variance}
        terms |= {
            "fw": w * factor[:, None, None, None],
            "fb": bias - mean * factor + slip * (at == 1),
        }
        weights |= {f"{name}{at}": term for name, term in terms.items()}
        plain += [
            node("Conv", f"{x} w{at}", f"conv{at}"),
            node("BatchNormalization", f"conv{at} s{at} b{at} m{at} v{at}", f"norm{at}"),
            node("Relu", f"norm{at}", f"relu{at}"),
        ]
        folded += [
            node("Conv", f"{y} fw{at} fb{at}", f"sum{at}"),
            node("Relu", f"sum{at}", f"act{at}"),
        ]
    for name, nodes in (("plain", plain), ("folded", folded)):
        model = saved(build(nodes, feeds, weights), tmp_path, f"{name}.onnx")
        Profiler(model).run(feeds, output=tmp_path / name, dump=True)
    result = compare(tmp_path / "plain", tmp_path / "folded").to_dict()
    assert result["first_divergence"] == first
    assert [(t["name"], t["other"]) for t in result["tensors"]] == [
        (f"{ours}{at}", f"{theirs}{at}")
        for at in range(3)
        for ours, theirs in (("norm", "sum"), ("relu", "act"))
    ]
    assert result["unmatched"] == {"reference": ["conv0", "conv1", "conv2"], "other": []}


@pytest.mark.parametrize(("axis", "first"), [(1, None), (0, "share")])
def test_a_sample_alone_and_inside_a_batch(cli, tmp_path, axis, first):
    nodes = [
        node("Sin", "x", "wave"),
        node("Softmax", "wave", "share", axis=axis),
        node("Sub", "wave share", "y"),
    ]
    profiler, batch = Profiler(saved(build(nodes, {"x": ["n", 8]}), tmp_path)), normal(4, 8)
    profiler.run({"x": batch[2:3]}, output="alone", dump=True)
    profiler.run({"x": batch}, output="batch", dump=True)
    profiler.run({"x": batch}, output="undumped")
    for sides in (("alone", "batch"), ("batch", "alone")):
        result = cli("compare", *sides, "--json").json
        assert (result["sample"], result["first_divergence"]) == (2, first)
    cli("compare", "alone", "undumped").assert_refused("Dump their values")


def test_a_dump_may_be_named_after_aliases(cli, tmp_path):
    nodes = [node("Sin", x, y) for x, y in ("xa", "ab", "bc", "cd", "de")]
    profiler = Profiler(saved(build(nodes, {"x": [9]}), tmp_path))
    run = profiler.run({"x": normal(9)}, output="run", dump=True)
    aliases = {row["alias"]: row["name"] for row in run.to_dict()["tensors"]}
    np.savez("dump.npz", **{alias: run.tensor(alias) for alias in reversed(aliases)})
    tensors = cli("compare", "run", "dump.npz", "--json").json["tensors"]
    assert {
        t["other"]: t["name"] for t in tensors if t["ok"] and t["matched_by"] == "alias"
    } == aliases


def test_tables_too_long_to_align_are_refused(cli, example, monkeypatch):
    monkeypatch.setattr("tensortap.workflows.compare.alignment.MAX_CELLS", 100)
    write_log(Path("log"), table_lines(example.rows))
    cli("compare", example.store, "log").assert_refused("too many to align")
