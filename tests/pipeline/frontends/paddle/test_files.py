"""The forms that a Paddle model comes in, and the ways in which its files go wrong."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from tensortap import Profiler
from tensortap.pipeline.errors import UserError
from tests.support.models import normal
from tests.support.oracles import assert_same
from tests.support.paddle import op, weight_record, write_model

X = normal(2, 40)
# As text, w10 sorts before w2. The first is large enough to stay in its file.
WEIGHTS = {"w2": normal(40, 40), "w10": normal(40, 40, seed=1), "scope/b": normal(40)}
OPS = [
    op("mul", "X=x Y=w2", "Out=a"),
    op("matmul", "X=a Y=w10", "Out=b"),
    op("elementwise_add", "X=b Y=scope/b", "Out=y", axis=1),
]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "net").mkdir()
    return write_model(tmp_path / "net", OPS, {"x": X}, WEIGHTS)


def assert_runs(path):
    expected = X @ WEIGHTS["w2"] @ WEIGHTS["w10"] + WEIGHTS["scope/b"]
    assert_same(Profiler(path).run({"x": X}).tensor("y"), expected)


@pytest.mark.parametrize("name", ["", "model", "model.pdmodel", "model.pdiparams"])
def test_a_model_is_named_by_its_folder_its_prefix_or_either_file(model, name):
    (model.parent / "config.json").write_text("{}")
    assert_runs(model.parent / name)


@pytest.mark.parametrize("program", ["__model__", "model"])
@pytest.mark.parametrize("weights", ["__params__", "params", "weights"])
def test_paddle_1_with_combined_weights(model, program, weights):
    model.rename(model.with_name(program))
    model.with_suffix(".pdiparams").rename(model.with_name(weights))
    for name in ("", program, weights):
        assert_runs(model.parent / name)


def test_paddle_1_with_a_file_for_each_weight(cli, model):
    folder = model.parent
    model.rename(folder / "__model__")
    (folder / "model.pdiparams").unlink()
    (folder / "scope").mkdir()
    for name, values in WEIGHTS.items():
        (folder / name).write_bytes(weight_record(values))
    assert_runs(folder)
    (folder / "w10").unlink()
    cli("profile", folder).assert_refused("lacks the weight file 'w10'")


@pytest.mark.parametrize("name", ["params", "weights"])
def test_one_weight_may_have_the_name_of_a_combined_file(tmp_path, name):
    weights = {name: WEIGHTS["w2"], "w10": WEIGHTS["w10"]}
    ops = [op("mul", f"X=x Y={name}", "Out=a"), op("matmul", "X=a Y=w10", "Out=y")]
    model = write_model(tmp_path, ops, {"x": X}, weights)
    model.with_suffix(".pdiparams").unlink()
    model.rename(tmp_path / "__model__")
    for file, values in weights.items():
        (tmp_path / file).write_bytes(weight_record(values))
    assert_same(Profiler(tmp_path).run({"x": X}).tensor("y"), X @ weights[name] @ weights["w10"])


def test_a_weight_may_not_name_a_file_outside_the_folder(cli, tmp_path, model):
    write_model(model.parent, OPS, {"x": X}, {"../w": X} | WEIGHTS)
    model.with_suffix(".pdiparams").rename(model.with_name("w2"))
    (tmp_path / "w").write_bytes(weight_record(X))
    cli("profile", model).assert_refused("'../w'", "outside")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda content: content[:-1], "truncated"),
        (lambda content: content[:10], "truncated"),
        (lambda content: b"", "truncated"),
        (lambda content: content + weight_record(X), "bytes more than"),
        (lambda content: weight_record(X) + content, "holds float32 {2,40} where the model has"),
        (lambda content: b"\x80\x04" + content, "not a Paddle weights file"),
    ],
)
def test_truncated_or_mismatched_weights_are_refused(cli, model, damage, words):
    weights = model.with_suffix(".pdiparams")
    weights.write_bytes(damage(weights.read_bytes()))
    cli("profile", model).assert_refused("model.pdiparams", words)


def test_missing_weights_are_named(cli, model):
    model.with_suffix(".pdiparams").unlink()
    cli("profile", model).assert_refused("model.pdiparams")


def test_all_unknown_ops_are_listed_at_once(cli, tmp_path):
    kinds = [f"mystery_{number}" for number in range(12)]
    ops = [op(kind, "X=x", f"Out=after_{kind}") for kind in kinds]
    model = write_model(tmp_path, ops, {"x": X})
    cli("profile", model).assert_refused(*(f"'{k}', first in layer 'after_{k}'" for k in kinds))


def test_a_paddle_3_op_with_an_unknown_operand_is_not_run_without_it(cli, recorded):
    content = (recorded[3] / "bmm" / "model.json").read_text()
    Path("model.json").write_text(content.replace("1.bmm", "1.relu"))
    cli("profile", "model.json").assert_refused("does not know", "'relu'")


def test_an_attribute_that_cannot_be_honoured_is_refused(cli, tmp_path):
    ops = [op("dropout", "X=x", "Out=y", dropout_implementation="sideways")]
    cli("profile", write_model(tmp_path, ops, {"x": X})).assert_refused("'y' (dropout)", "sideways")


def test_a_broadcast_axis_beyond_the_rank_is_refused(cli, tmp_path):
    ops = [op("elementwise_add", "X=x Y=b", "Out=y", axis=-(2**31))]
    cli("profile", write_model(tmp_path, ops, {"x": X}, {"b": X[0]})).assert_refused("lies outside")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("best.pdparams", "training checkpoint"),
        ("alone.pdiparams", "only weights"),
        ("model.pdmodel", "not a Paddle model"),
        ("config.json", "not a Paddle 3 model"),
    ],
)
def test_other_files_get_a_message_that_says_which_to_give(cli, name, words):
    Path(name).write_text('{"not": "a model"}')
    cli("profile", name).assert_refused(name, words)


def test_a_folder_with_several_models_is_ambiguous(cli, model):
    shutil.copy(model, model.with_name("other.pdmodel"))
    cli("profile", model.parent).assert_refused("'model.pdmodel', 'other.pdmodel'")


def flip_bytes(content, chance):
    damaged = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        damaged[chance.randrange(len(damaged))] = chance.choice([0, 1, 2, 127, 255, ord("1")])
    return bytes(damaged[: chance.choice([None, None, None, chance.randrange(len(damaged))])])


def replace_a_value(content, chance):
    """Damage that leaves a JSON file well formed."""
    node = document = json.loads(content)
    while True:
        key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key]) or chance.random() < 0.04:
            node[key] = chance.choice([None, -1, 0, 3, 1e30, 2**40, "", "x", [], {}, [[]]])
            return json.dumps(document).encode()
        node = node[key]


@pytest.mark.parametrize(
    ("major", "case", "file", "damage"),
    [
        (2, "conv2d_transpose_strided", "model.pdmodel", flip_bytes),
        (2, "lod_through_layers", "model.pdmodel", flip_bytes),
        (2, "linear", "model.pdiparams", flip_bytes),
        (3, "split", "model.json", flip_bytes),
        (3, "conv2d_strided", "model.json", replace_a_value),
    ],
)
def test_damaged_files_give_a_result_or_a_message(recorded, tmp_path, major, case, file, damage):
    folder = shutil.copytree(recorded[major] / case, tmp_path / case)
    inputs = {k: v for k, v in np.load(folder / "data.npz").items() if k.startswith("in")}
    content, chance, refused = (folder / file).read_bytes(), random.Random(0), 0
    for _ in range(100):
        (folder / file).write_bytes(damage(content, chance))
        try:
            Profiler(folder).run(inputs)
        except UserError:
            refused += 1
    assert 0 < refused < 100
