"""`transdata --fix`, judged by ONNX's checker and ONNX Runtime."""

import itertools
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensortap
from tensortap.pipeline.frontends.load import load_model
from tensortap.pipeline.passes.layout import channels
from tests.support import layouts
from tests.support.layouts import PATTERNS, net_with
from tests.support.models import normal, saved
from tests.support.oracles import session, snr_db
from tests.support.outside import data_file, paddle_model, real_model

YUNET = "ascend/yunet_s_640_640.onnx"
YUNET_PROFILE = "ascend/profiles/yunet_310b_op_summary_7cols.csv"
HEADER = (
    "Op Name,OP Type,Task Start Time(us),Task Duration(us),"
    "Input Shapes,Input Formats,Output Shapes,Output Formats"
)


def fixed(model, folder, **options):
    path = folder / "fixed.onnx"
    return tensortap.transdata(model, fix=path, overwrite=True, **options).to_dict()["fix"]


def assert_agrees(original, fix, feeds):
    onnx.checker.check_model(fix["path"])
    before, after = session(original, False), session(fix["path"], False)
    for expected, found in zip(before.run(None, feeds), after.run(None, feeds), strict=True):
        assert snr_db(expected, found) >= 80
    assert fix["snr_db"] == "inf" or fix["snr_db"] >= 80


@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_pattern_loses_conversions_and_the_file_has_the_predicted_ones(pattern, tmp_path):
    net = net_with(pattern, 1)
    path, shapes = saved(net.model(), tmp_path), {"x": net.feeds()["x"].shape}
    fix = fixed(path, tmp_path, shapes=shapes, max_extra_work=9)
    assert fix["count_after"] < fix["count_before"]
    assert fix["bytes_after"] < fix["bytes_before"]
    assert_agrees(path, fix, net.feeds(5))
    again = tensortap.transdata(fix["path"], shapes=shapes).to_dict()["conversions"]
    assert (len(again), sum(x["bytes"] for x in again)) == (fix["count_after"], fix["bytes_after"])


@pytest.mark.parametrize("has_paddle", [False, True], ids=["onnx", "paddle"])
@pytest.mark.parametrize(
    ("name", "shape", "counts"),
    [("det4", (1, 3, 64, 96), (7, 2)), ("cls", (1, 3, 48, 192), (4, 2))],
)
def test_real_models(name, shape, counts, has_paddle, tmp_path):
    model = paddle_model(name) if has_paddle else real_model(name)
    fix = fixed(model, tmp_path, shapes={"x": shape})
    assert (fix["count_before"], fix["count_after"]) == counts
    assert [x.name for x in onnx.load(fix["path"]).graph.output] == [
        *load_model(str(model)).outputs
    ]
    assert fix["work_after"] <= 1.1 * fix["work_before"]
    assert_agrees(real_model(name), fix, {"x": normal(2, 3, 160, 192)})


def seeded_shufflenet():
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_shufflenet.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    shapes = {x.name: tuple(numpy_helper.to_array(x).ravel()) for x in graph.initializer}
    for blank in [x for x in graph.node if x.op_type == "ConstantOfShape"]:
        shape = shapes[blank.input[0]]
        filters = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        values = filters if len(shape) > 1 else random.uniform(0.3, 0.6, shape)
        graph.initializer.append(numpy_helper.from_array(values.astype("f4"), blank.output[0]))
        graph.node.remove(blank)
    for weight in [x for x in graph.input if x.name in shapes]:
        graph.input.remove(weight)
    model.ir_version = 7
    return model


def test_shufflenet(tmp_path):
    path = saved(seeded_shufflenet(), tmp_path)
    fix = fixed(path, tmp_path, max_extra_work=0.25)
    assert fix["count_before"] == 42
    assert fix["count_after"] <= 10
    assert_agrees(path, fix, {"gpu_0/data_0": normal(1, 3, 224, 224)})


def test_the_summary_says_what_fix_would_remove_and_then_what_it_did(cli):
    plain = cli("transdata", "example:classifier", "--json").json
    removed = [row["name"] for row in plain["conversions"] if row["removed_by"]]
    assert (plain["fix"], len(removed)) == (None, 5)
    printed = " ".join(cli("transdata", "example:classifier").out.split())
    assert "has 2 inputs of 24 channels; 32 would keep the format" in printed
    assert "--fix OUT.onnx is predicted to remove 5 conversions" in printed
    result = cli("transdata", "example:classifier", "--fix", "fixed.onnx", "-o", "run.zarr")
    assert re.search(r"Predicted: from 7 conversions to 2, .* for [+-]\d", result.out)
    assert "'concat_0'" in result.out
    stored = cli("transdata", "run.zarr", "--json").json["fix"]
    assert stored["count_after"] == len(stored["remaining"]) == 2
    assert all(row["advice"] for row in stored["remaining"])
    assert cli("report", "run.zarr", "-o", "page.html").code == 0
    assert "Predicted: from 7 conversions to 2" in Path("page.html").read_text()


def test_a_rewrite_that_needs_more_work_is_left_out_and_named(tmp_path):
    net = layouts.Net(0)
    x = net.input(16, 8, 8)
    parts = [net.conv(x, 8, 1) for _ in range(2)]
    net.last = net.conv(net.add("Concat", *parts, axis=1, channels=16), 64, 3)
    path = saved(net.model(), tmp_path)
    fix = fixed(path, tmp_path)
    assert (fix["rewrites"], fix["count_after"]) == ([], fix["count_before"])
    (share,) = {x for row in fix["remaining"] for x in re.findall(r"work (\d.\d+)", row["advice"])}
    assert fixed(path, tmp_path, max_extra_work=float(share))["count_after"] == 2


def test_a_rewrite_that_changes_the_results_writes_nothing(cli, monkeypatch):
    right = channels._dense_part
    monkeypatch.setattr(channels, "_dense_part", lambda *given: right(*given)[:, ::-1])
    Path("fixed.onnx").write_text("mine")
    result = cli("transdata", "example:classifier", "--fix", "fixed.onnx", "--overwrite")
    assert result.code != 0
    assert "is not written" in result.err
    assert [(x.name, x.read_text()) for x in Path().iterdir()] == [("fixed.onnx", "mine")]


def test_a_devices_times_decide_which_rewrite_gets_the_work(cli, tmp_path):
    net = layouts.Net(0)
    x = net.input(32, 8, 8)
    for count in (8, 4):
        parts = [net.conv(x, count, 1) for _ in range(2)]
        x = net.conv(
            net.add("Concat", *parts, axis=1, name=f"join{count}", channels=2 * count), 16, 3
        )
    net.last = x
    path = saved(net.model(), tmp_path)
    for slow in (8, 4):
        rows = [
            f'back{n},TransData,{n},{9 ** (n == slow)},"1,{2 * n},8,8",NCHW,"1,1,8,8,16",NC1HWC0'
            for n in (8, 4)
        ]
        Path("op_summary.csv").write_text("\n".join([HEADER, *rows]))
        flags = "--model", path, "--fix", "fixed.onnx", "--overwrite", "--max-extra-work", 0.5
        (rewrite,) = cli("transdata", "op_summary.csv", *flags, "--json").json["fix"]["rewrites"]
        assert f"join{slow}" in rewrite["layers"]


def test_conversions_that_only_reach_outputs_are_not_ranked(cli):
    for flags in ((), ("--model", data_file(YUNET))):
        summary = cli("transdata", data_file(YUNET_PROFILE), *flags, "--json").json
        assert [saving["reason"] for saving in summary["ranking"]] == ["image"]


def test_aipp_removes_the_images_conversion_and_its_terms_are_the_preprocessing(cli):
    terms = "--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"
    plain = cli("transdata", "example:classifier", *terms, "--json").json
    fed = cli("transdata", "example:classifier", *terms, "--aipp", "--json").json
    names = [[row["name"] for row in x["conversions"]] for x in (plain, fed)]
    assert names[0] == ["image/NC1HWC0", *names[1]]
    config = dict(re.findall(r"(\w+): (\S+)", plain["aipp_config"]))
    assert (config["src_image_size_w"], config["src_image_size_h"]) == ("128", "128")
    for at, (mean, std) in enumerate([(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)]):
        whole, part, factor = (float(config[f"{x}_chn_{at}"]) for x in ("mean", "min", "var_reci"))
        assert (200 - whole - part) * factor == pytest.approx((200 / 255 - mean) / std, rel=1e-5)


def test_fix_is_refused_where_it_has_no_model_or_no_blocks(cli):
    profile = data_file(YUNET_PROFILE)
    cli("transdata", profile, "--fix", "a.onnx").assert_refused("--model")
    flags = "--fix", "a.onnx", "--target", "opencl"
    cli("transdata", "example:classifier", *flags).assert_refused("Ascend")
    cli("transdata", "example:classifier", "--max-extra-work", "-1").assert_refused("--max-extra")


def padded_to_a_multiple(net, multiple):
    x = net.conv(net.input(16, "t"), 32, 3, rank=1)
    length = net.add("Gather", net.add("Shape", x), [2])
    missing = net.add("Mod", net.add("Neg", length), [multiple])
    x = net.add("Pad", x, net.add("Concat", [0] * 5, missing, axis=0))
    return net.conv(x, 32, 3, rank=1)


def padded_to_its_limit(net, limit):
    x = net.conv(net.input(16, "t"), 32, 3, rank=1)
    length = net.add("Gather", net.add("Shape", x), [2])
    x = net.add("Add", x, net.add("Slice", net.weight(1, 32, limit), [0], length, [2]))
    x = net.add("Pad", x, net.add("Concat", [0] * 5, net.add("Sub", [limit], length), axis=0))
    return net.conv(x, 32, 3, rank=1)


def cropped_phases(net, end):
    x = net.conv(net.input(3, "h", "w"), 3, 3)
    starts = itertools.product(range(2), repeat=2)
    parts = [net.add("Slice", x, start, [end] * 2, [2, 3], [2, 2]) for start in starts]
    return net.conv(net.add("Concat", *parts, axis=1, channels=12), 32, 3)


@pytest.mark.parametrize(
    ("pattern", "number", "given", "other"),
    [
        (padded_to_a_multiple, 4, (1, 16, 64), (2, 16, 101)),
        (padded_to_its_limit, 40, (1, 16, 30), (1, 16, 12)),
        (cropped_phases, 64, (1, 3, 16, 16), (1, 3, 80, 80)),
        (cropped_phases, 2000, (1, 3, 4, 4), (1, 3, 4, 2100)),
    ],
)
def test_what_depends_on_the_size_is_not_written_in(pattern, number, given, other, tmp_path):
    net = layouts.Net(0)
    net.last = pattern(net, number)
    path = saved(net.model(), tmp_path)
    fix = fixed(path, tmp_path, shapes={"x": given}, max_extra_work=9)
    assert_agrees(path, fix, {"x": normal(*other)})


def test_a_gate_after_a_concat_goes_with_its_parts(tmp_path):
    net = layouts.Net(0)
    x = net.input(16, 8, 8)
    x = net.add("Concat", net.conv(x, 8), net.conv(x, 12), axis=1, channels=20)
    net.last = net.conv(net.add("Mul", x, net.add("Sigmoid", x)), 16)
    path = saved(net.model(), tmp_path)
    fix = fixed(path, tmp_path, max_extra_work=9)
    assert fix["count_after"] == 2 < fix["count_before"]
    assert_agrees(path, fix, net.feeds(3))
