"""Our plans against those that Paddle-Lite 2.12's optimiser made of the same models."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from tensortap import Profiler
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.groups import Emulation
from tests.support.models import normal
from tests.support.oracles import snr_db
from tests.support.outside import data_file, paddle_model

DATA = Path(__file__).parents[2] / "data" / "lite"
PLANS = json.loads((DATA / "plans.json").read_text())
BUILDS = {"arm": ("arm", "fp32"), "arm_fp16": ("arm", "fp16"), "opencl": ("opencl", "fp16")}
SHAPES = {
    "patterns": {"x": (1, 8, 4, 4)},
    "cls": {"x": (1, 3, 48, 192)},
    "det4": {"x": (1, 3, 64, 64)},
    "rec4": {"x": (1, 3, 48, 320)},
    "seg": {"image": (1, 4, 192, 192), "reference_enc": (1, 480, 6, 6)},
}
PLACES = {
    "4/1/1": "arm/float/NCHW",
    "4/4/1": "arm/any/NCHW",
    "4/5/1": "arm/float16/NCHW",
    "5/4/1": "opencl/any/NCHW",
    "5/4/2": "opencl/any/any",
    "5/4/4": "opencl/any/ImageDefault",
    "5/5/4": "opencl/float16/ImageDefault",
}


def model_and_feeds(name):
    path = DATA / "patterns.pdmodel" if name == "patterns" else paddle_model(name)
    if name in SHAPES:
        return path, {tensor: normal(*shape) for tensor, shape in SHAPES[name].items()}
    recorded = np.load(data_file(f"paddle/{name}/{'basic' if name == 'gcn' else 'golden'}.npz"))
    return path, {given.name: recorded[given.name] for given in Model(path, "host").graph.inputs}


def our_plan(name, build):
    (path, feeds), (target, precision) = model_and_feeds(name), BUILDS[build]
    model = Model(path, target)
    plan = model.plan(feeds, Parallelism(1), model.numerics(Emulation(precision=precision)))
    return [
        " ".join([f"{x.op}:{x.kernel_place}", *(plan.slots[n].buffer for n in x.outputs)])
        for x in plan.graph.layers
    ]


def seg_plan(build):
    ops = json.loads(data_file("paddle/seg/lite_2.12_plans.json").read_text())[build]
    return [
        " ".join([f"{op['type']}:{PLACES[op['kernel'][-5:]]}", *op["outputs"]])
        for op in ops
        if op["type"] not in ("feed", "fetch")
    ]


def kernels(lines):
    return [line.split()[0] for line in lines]


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("name", PLANS)
def test_kernels_order_and_names_are_lites(name, build):
    ours, lites = our_plan(name, build), PLANS[name][build]
    if (name, build) == ("rec4", "opencl"):  # Lite puts two copies on the other side of an fc
        assert sorted(ours) == sorted(lites)
        ours, lites = ([x for x in plan if "io_copy" not in x] for plan in (ours, lites))
    assert ours == lites


@pytest.mark.parametrize("build", ["arm", "arm_fp16"])
def test_seg_has_every_name_on_arm(build):
    assert our_plan("seg", build) == seg_plan(build)


def test_seg_on_opencl_differs_only_in_the_order_of_three_branches():
    """Lite's own order of these changes from one run of its optimiser to the next."""
    ours, lites = our_plan("seg", "opencl"), seg_plan("opencl")
    assert ours[:55] + ours[60:] == lites[:55] + lites[60:]
    assert sorted(kernels(ours[55:60])) == sorted(kernels(lites[55:60]))


@pytest.mark.parametrize("target", ["arm", "opencl"])
@pytest.mark.parametrize("name", ["seg", "gcn", "pir_cnn", "cls"])
def test_in_float32_a_target_computes_what_the_model_does(name, target):
    path, feeds = model_and_feeds(name)
    expected = Profiler(path).run(feeds)
    run = Profiler(path, target=target, precision="fp32", blocks=3).run(feeds)
    for output in Model(path, "host").graph.outputs:
        assert snr_db(expected.tensor(output), run.tensor(output)) > 90


@pytest.mark.parametrize("target", ["arm", "opencl"])
def test_each_fused_pattern_computes_what_its_members_do(target):
    path, feeds = model_and_feeds("patterns")
    expected, actual = (
        {row["name"]: row for row in profiler.run(feeds).to_dict()["tensors"] if not row["unused"]}
        for profiler in (Profiler(path), Profiler(path, target=target, precision="fp32"))
    )
    shared = expected.keys() & actual.keys()
    assert len(shared) > 150
    for name in shared:
        for statistic in ("mean", "std", "min", "max"):
            assert actual[name][statistic] == pytest.approx(expected[name][statistic], abs=1e-4), (
                name
            )


def row_forms(text):
    """For each kind of row: its kernel, its tensor's suffixes and place, and its numbers' form."""
    row = re.compile(
        r"(\w+:\S+) +[\w./]+?((?:/\w+_trans)*)_reuse\d+:(\S+) +\{[\d,]*\}"
        r"(?:( +-?\d+\.\d{6}){3}|( +unused){3}) *"
    )
    lines = text[text.index("operator:(kernel_info)") : text.index("[note]")].splitlines()[1:]
    matches = [row.fullmatch(line) for line in lines]
    assert all(matches)
    return {(*match.group(1, 2, 3), bool(match[5])) for match in matches}


def test_the_table_has_the_form_of_a_phones(cli):
    log = data_file("paddle/device_opencl_fp16.log").read_text()
    table = cli("profile", paddle_model("seg"), "--target", "opencl", "--format", "lite").out
    ours, phones = row_forms(table), row_forms(log)
    assert ours <= phones
    fused_since = {kernel.split(":")[0] for kernel, *_ in phones - ours}
    assert fused_since == {"elementwise_add", "scale"}
    collapsed = [" ".join(line.split()) for line in table.splitlines()]
    same = ("====", "operator:", "io_copy:opencl/any/any image", "layout:opencl/any/ImageDefault")
    lines = [line.strip() for line in log.splitlines() if line.startswith(same) or "unused" in line]
    assert len(lines) == 6 and set(lines) <= set(collapsed)
