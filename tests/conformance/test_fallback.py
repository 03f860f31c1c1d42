"""Each operator that falls back, at each opset that changed it, against ONNX Runtime."""

import onnx
import pytest

from tensortap import Profiler, UserError, list_ops
from tests.conformance.fallback_cases import CASES
from tests.support.models import build, node, saved
from tests.support.oracles import assert_same, runtime_tensors

MIN_OPSET, NEWEST_IN_RUNTIME = 7, 28
NOT_IN_RUNTIME = {("OptionalGetElement", 28), ("OptionalHasElement", 28), ("RoiAlign", 22)}
# ONNX Runtime has none of these. Each has one definition, which ONNX's own cases test.
UNSWEPT = {
    *("Adagrad", "Adam", "DequantizePacked", "FlexAttention", "GroupedMatMul", "ImageDecoder"),
    *("LogCumSumExp", "Momentum", "Pack", "Unpack"),
}
# How many cases are refused, at all of an operator's opsets together. All the others must run.
REFUSED = {
    "BatchNormalization": 4,
    "LabelEncoder": 2,
    "LinearClassifier": 3,
    "LinearRegressor": 6,
    "TreeEnsemble": 10,
    "TreeEnsembleClassifier": 8,
    "TreeEnsembleRegressor": 24,
}
SCHEMAS = onnx.defs.get_all_schemas_with_history()


def opsets_of(case):
    changes = (schema.since_version for schema in SCHEMAS if schema.name == case.op)
    opsets = {opset if case.domain else max(opset, MIN_OPSET) for opset in changes}
    return [
        opset
        for opset in sorted(opsets)
        if opset in case.opsets
        and opset <= NEWEST_IN_RUNTIME
        and (case.op, opset) not in NOT_IN_RUNTIME
    ]


def model_of(case, opset):
    names = [f"in{at}" if x is not None else "_" for at, x in enumerate(case.inputs)]
    weights = {name: x for name, x in zip(names, case.inputs, strict=True) if x is not None}
    feeds, outputs = {"in0": weights.pop("in0")}, [f"out{at}" for at in range(case.outputs)]
    nodes = [node(case.op, names, outputs, domain=case.domain, **case.attributes)]
    model = build(nodes, feeds, weights, opset=18 if case.domain else opset)
    if case.domain:
        model.opset_import.add(domain=case.domain, version=opset)
    return model, feeds


@pytest.mark.parametrize("op", sorted({case.op for case in CASES}))
def test_the_values_are_the_runtimes_or_the_node_is_refused(op, tmp_path):
    trials = [(case, opset) for case in CASES if case.op == op for opset in opsets_of(case)]
    refusals = []
    for case, opset in trials:
        model, feeds = model_of(case, opset)
        expected = runtime_tensors(model, feeds)
        try:
            run = Profiler(saved(model, tmp_path), threads=1).run(feeds)
        except UserError as error:
            refusals.append(str(error))
            continue
        for name, values in expected.items():
            assert_same(run.tensor(name), values, f"{name} at opset {opset}: {case.attributes}")
    assert len(refusals) == REFUSED.get(op, 0) < len(trials), refusals


def test_every_operator_that_falls_back_is_swept():
    falling_back = {operator.op for operator in list_ops().operators if not operator.native}
    assert falling_back - {case.op for case in CASES} == UNSWEPT


def test_a_refused_form_is_named_before_anything_runs(cli, tmp_path):
    case = next(c for c in CASES if c.op == "TreeEnsemble" and "post_transform" in c.attributes)
    model = saved(model_of(case, 5)[0], tmp_path)
    cli("profile", model).assert_refused("TreeEnsemble", "post_transform")
    assert cli("ops", model).code == 1
