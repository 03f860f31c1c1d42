import numpy as np
import pytest

from tensortap import diagnose, register_op
from tests.support.faults import emulated, lost_epsilon, named, overflow, planted, scalars
from tests.support.models import build, ints, node, normal, saved
from tests.support.oracles import runtime_tensors, snr_db


@pytest.fixture
def diagnosed(tmp_path):
    def run(nodes, feeds, weights=None, outputs=None, **options):
        model = saved(build(nodes, feeds, weights, outputs), tmp_path)
        return diagnose(model, feeds, **options).to_dict()

    return run


def causes(found):
    return [(cause["layer"], cause["kind"], cause["tensor"]) for cause in found["causes"]]


def half(x):
    return x.astype(np.float16).astype(np.float32)


@pytest.mark.parametrize("blocks", [1, 3])
def test_accumulated_and_local_errors_match_numpy(diagnosed, blocks):
    x = normal(6, 50)
    found = diagnosed([node("Exp", "x", "e"), node("Sin", "e", "y")], {"x": x}, blocks=blocks)
    exact, row = np.sin(np.exp(x)), found["tensors"][1]
    low, alone = half(np.sin(half(np.exp(half(x))))), half(np.sin(half(np.exp(x))))
    assert (found["verdict"], found["experiments"], found["warnings"]) == ("ok", 0, [])
    assert row["snr_db"] == pytest.approx(snr_db(exact, low), abs=0.01)
    assert row["local_snr_db"] == pytest.approx(snr_db(exact, alone), abs=0.01)
    assert row["max_abs_error"] == pytest.approx(np.abs(low - exact).max(), rel=1e-3)
    assert found["outputs"][0]["snr_db"] == pytest.approx(row["snr_db"])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("faults", "kinds"),
    [
        ((None, None), []),
        ((overflow, None), ["overflow"]),
        ((None, lost_epsilon), ["weight_underflow"]),
        ((overflow, overflow), ["overflow", "overflow"]),
        (
            (lost_epsilon, overflow, lost_epsilon),
            ["weight_underflow", "overflow", "weight_underflow"],
        ),
    ],
)
def test_planted_faults_are_all_found(tmp_path, seed, faults, kinds):
    model, feeds, culprits = planted(seed, *faults)
    path = saved(model, tmp_path)
    found = diagnose(path, feeds).to_dict()
    assert found["verdict"] == ("degraded" if kinds else "ok")
    assert (found["keep_fp32"], found["minimal"]) == (culprits, True)
    assert [(c["layer"], c["kind"]) for c in found["causes"]] == [
        *zip(culprits[::2], kinds, strict=True)
    ]
    fixed = emulated(path, feeds, precision="fp16", keep_fp32=culprits)
    after = snr_db(runtime_tensors(model, feeds)["y"], fixed)
    assert 40 < after == pytest.approx(found["outputs_after"][0]["snr_db"], abs=0.1)


def test_many_faults_are_all_found(tmp_path):
    model, feeds, culprits = planted(0, *[overflow] * 30, depth=1, width=16)
    found = diagnose(saved(model, tmp_path), feeds).to_dict()
    (cause,) = found["causes"]
    assert (found["keep_fp32"], found["minimal"], len(cause["repeated_in"])) == (culprits, True, 29)


@pytest.mark.parametrize("outputs", [["y"], ["y", "sum"]])
@pytest.mark.parametrize("mode", ["inf", "saturate"])
def test_a_sum_that_overflows_before_a_division(diagnosed, outputs, mode):
    nodes = [named("ReduceSum", "x", "sum"), named("Div", "x sum", "y")]
    feeds = {"x": np.full(100, 1500, np.float32)}
    found = diagnosed(nodes, feeds, outputs=outputs, overflow=mode)
    assert (causes(found), found["keep_fp32"]) == ([("sum", "overflow", "sum")], ["sum", "y"])
    words = found["causes"][0]["explanation"]
    assert words.startswith("The sum reaches 150,000; fp16 ends at 65,504.")
    assert ("turns finite in y (Div)" in words) == (mode == "inf" and outputs == ["y"])
    assert diagnosed(nodes, feeds, outputs=outputs, precision="bf16")["verdict"] == "ok"


def test_a_layer_norm_in_parts_overflows_and_a_fused_one_does_not(diagnosed):
    nodes = [
        named("ReduceMean", "x axes", "mean"),
        named("Sub", "x mean", "centred"),
        named("Pow", "centred two", "square"),
        named("ReduceMean", "square axes", "variance"),
        named("Sqrt", "variance", "spread"),
        named("Div", "centred spread", "normal"),
        named("MatMul", "normal w", "y"),
    ]
    weights = {"axes": ints(-1), "w": normal(256, 8), **scalars(two=2)}
    feeds = {"x": 100 * normal(64, 256)}
    found = diagnosed(nodes, feeds, weights)
    assert causes(found) == [("square", "overflow", "square")]
    assert found["keep_fp32"] == ["square", "variance"]
    found = diagnosed(nodes, {"x": 300 * np.sign(feeds["x"])}, weights)
    assert (len(found["causes"]), found["keep_fp32"]) == (1, ["square", "variance", "spread"])
    fused = [node("LayerNormalization", "x gain", "normal"), nodes[-1]]
    assert diagnosed(fused, feeds, weights | {"gain": np.ones(256, "f4")})["verdict"] == "ok"


MASKING = [
    named("Sub", "one mask", "hidden"),
    named("Mul", "hidden huge", "bias"),
    named("Add", "x bias", "scores"),
    named("Softmax", "scores", "y"),
]


def test_a_mask_constant_is_blamed_and_the_infinity_after_it_is_not(diagnosed):
    feeds = {"x": normal(2, 4), "mask": np.float32([[1, 1, 0, 0], [1, 1, 1, 0]])}
    found = diagnosed(MASKING, feeds, scalars(one=1, huge=-1e12))
    assert (causes(found), found["keep_fp32"]) == ([("bias", "weight_overflow", "huge")], ["bias"])
    assert found["causes"][0]["explanation"].endswith("It reaches the outputs as NaN.")
    assert found["outputs"][0]["nan"] == 8


@pytest.mark.parametrize(("fill", "hazards"), [(-np.inf, []), (-1e12, ["weight_overflow"])])
def test_a_masks_infinity_is_harmless(diagnosed, fill, hazards):
    nodes = [node("Where", "mask x fill", "scores"), MASKING[-1]]
    found = diagnosed(nodes, {"x": normal(2, 4), "mask": normal(2, 4) > -0.5}, scalars(fill=fill))
    assert (found["verdict"], [hazard["kind"] for hazard in found["hazards"]]) == ("ok", hazards)


def test_a_fully_masked_row_overflows_in_the_sum(diagnosed):
    feeds = {"x": np.full((2, 4), -20, np.float32), "mask": np.float32([[1, 1, 0, 0], [0] * 4])}
    found = diagnosed(MASKING, feeds, scalars(one=1, huge=-65_504))
    assert causes(found) == [("scores", "overflow", "scores")]
    assert found["keep_fp32"] == ["scores", "y"]


def test_a_variance_that_overflows_leaves_no_trace_in_the_activations(diagnosed):
    terms = {name: np.full(3, value, "f4") for name, value in {"g": 1, "b": 0, "v": 1e7}.items()}
    nodes, feeds = [named("BatchNormalization", "x g b b v", "y")], {"x": 3000 * normal(2, 3, 5)}
    found = diagnosed(nodes, feeds, terms)
    assert causes(found) == [("y", "weight_overflow", "v")]
    assert "turns finite in this layer" in found["causes"][0]["explanation"]


@pytest.mark.parametrize(
    ("scale", "factor", "cause"),
    [
        (1e6, 1e-3, ("small", "input_overflow", "x")),
        (1e-4, 1e-4, ("small", "underflow", "small")),
        (1e4, 1e-9, ("small", "weight_underflow", "factor")),
    ],
)
def test_values_out_of_range_are_named_where_they_start(diagnosed, scale, factor, cause):
    nodes = [named("Mul", "x factor", "small"), named("Abs", "small", "y")]
    assert causes(diagnosed(nodes, {"x": scale * normal(40)}, scalars(factor=factor))) == [cause]


def test_cancellation_keeps_the_layer_before_it_too(diagnosed):
    nodes = [named("Add", "x big", "raised"), named("Sub", "raised big", "y")]
    found = diagnosed(nodes, {"x": normal(50)}, scalars(big=4096))
    assert causes(found) == [("y", "amplification", "y")]
    assert found["causes"][0]["kept_with"] == ["raised"]


def test_near_ties_change_what_top_k_picks(diagnosed):
    nodes = [
        named("Sigmoid", "x", "scores"),
        node("TopK", "scores k", "best chosen", name="top"),
        named("Gather", "table chosen", "y"),
    ]
    feeds = {"x": 6 + np.arange(64, dtype=np.float32) / 256}
    found = diagnosed(nodes, feeds, {"k": ints(4), "table": normal(64, 8)})
    assert causes(found) == [("top", "decision", "chosen")]
    assert found["keep_fp32"] == ["scores", "top"]


def test_rounding_that_stops_the_model_or_changes_a_shape_is_diagnosed(diagnosed):
    nodes = [named("Cast", "x", "index", to=7), named("Gather", "table index", "y")]
    found = diagnosed(nodes, {"x": np.float32([2051])}, {"table": normal(2052)})
    assert (found["verdict"], found["keep_fp32"]) == ("degraded", ["index"])
    assert "Layer 'y' cannot be computed" in found["warnings"][0]
    nodes = [named("Greater", "x one", "above"), named("NonZero", "above", "y")]
    found = diagnosed(nodes, {"x": np.float32([0, 1.0001, 2])}, scalars(one=1))
    assert causes(found) == [("above", "decision", "above")]


@pytest.mark.parametrize("min_snr", [60, 500])
def test_a_loss_spread_over_a_chain_is_ranked_and_the_search_is_bounded(cli, tmp_path, min_snr):
    names, feeds = ["x", *(f"n{k}" for k in range(100))], {"x": normal(256)}
    nodes = [named("Mul", [names[k], f"w{k}"], names[k + 1]) for k in range(100)]
    weights = {f"w{k}": 1 + normal(256, seed=k) / 50 for k in range(100)}
    model = saved(build(nodes, feeds, weights), tmp_path)
    np.savez("in.npz", **feeds)
    result = cli("diagnose", model, "-i", "in.npz", "--min-snr", min_snr, "-o", "run")
    assert "The loss is spread over" in result.out
    assert len(result.out.splitlines()) <= 32
    assert cli("show", "run").out == result.out
    found = cli("show", "run", "--json").json
    assert (found["spread"], found["minimal"]) == (True, False)
    assert 48 <= found["experiments"] <= 48 + 3  # the last three ask what more layers would buy
    assert float(found["outputs_after"][0]["snr_db"]) >= min_snr
    ranking = [cause["local_snr_db"] for cause in found["causes"]]
    assert ranking == sorted(ranking)


def test_a_fault_is_told_from_a_spread_loss_and_from_a_harmless_overflow(diagnosed):
    names = ["x", *(f"n{k}" for k in range(100))]
    nodes = [named("Mul", [names[k], f"w{k}"], names[k + 1]) for k in range(100)]
    weights = {f"w{k}": 1 + normal(256, seed=k) / 50 for k in range(100)}
    fault, constants, _ = overflow("n99", "z")
    nodes += [*fault, named("Min", "z huge", "y")]
    found = diagnosed(
        nodes, {"x": normal(256)}, weights | constants | scalars(huge=1e9), min_snr=55
    )
    first, *rest = found["causes"]
    assert (first["layer"], first["kept_with"], found["spread"]) == ("z_up", ["z"], True)
    assert {cause["kind"] for cause in rest} == {"rounding"}


def test_layers_that_the_user_keeps_are_not_blamed(tmp_path):
    model, feeds, culprits = planted(0, overflow, overflow)
    found = diagnose(saved(model, tmp_path), feeds, keep_fp32=culprits[:2])
    assert (found.keep_fp32, len(found.to_dict()["causes"])) == (culprits, 1)


def test_what_may_mislead_is_warned_of(diagnosed, cli):
    (tiny,) = diagnosed([node("Mul", "x x", "y")], {"x": normal(9) / 1000})["warnings"]
    assert "next to zero" in tiny
    (broken,) = diagnosed([node("Log", "x", "y")], {"x": normal(9)})["warnings"]
    assert "in float32 too" in broken
    draws = np.random.default_rng(0)
    register_op("Noise", domain="restless")(lambda x: draws.random(x.shape, np.float32))
    random = [node("Noise", "x", "y", domain="restless")]
    assert "Two float32 runs differ" in diagnosed(random, {"x": normal(9)})["warnings"][0]
    assert "warning: Filled inputs ('x')" in cli("diagnose", "model.onnx").err


def test_the_command_prints_one_screen_and_exits_with_its_verdict(cli, tmp_path):
    model, feeds, culprits = planted(1, overflow, lost_epsilon)
    model.graph.node[-1].output[0] = model.graph.output[0].name = "y\x1b[2J"
    np.savez("in.npz", **feeds)
    command = ["diagnose", saved(model, tmp_path), "-i", "in.npz", "--precision"]
    result = cli(*command, "fp16")
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert result.err.startswith("note: It is degraded")
    assert len(result.out.splitlines()) <= 28
    assert "\x1b" not in result.out
    assert "is 1e-09, which is flushed to zero" in result.out
    assert all(f"--keep-fp32 {layer}" in result.out for layer in culprits)
    assert (
        cli(*command, "fp16", "--json").json == diagnose(tmp_path / "model.onnx", feeds).to_dict()
    )
    assert cli(*command, "bf16").code == 0
    cli(*command, "fp32").assert_refused("fp16 or bf16")
    cli(*command, "fp16", "--min-snr", "nan").assert_refused("--min-snr")
    cli(*command, "fp16", "-o", "in.npz").assert_refused("not a tensortap store")
