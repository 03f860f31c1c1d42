"""Folding and equalizing leave the function as it is, on random chains of layers."""

import numpy as np
import onnx
from hypothesis import given, settings
from hypothesis import strategies as st

from tensortap.pipeline.analysis.quantization import equalization
from tensortap.pipeline.analysis.quantization.calibration import ranges_of
from tensortap.pipeline.analysis.quantization.folding import folded, prepared
from tensortap.pipeline.analysis.quantization.placement import Candidates
from tensortap.pipeline.analysis.quantization.quantizer import Quantizer
from tensortap.pipeline.analysis.verdict.cases import Case, Reference
from tensortap.pipeline.dispatch.binding import bind_graph
from tensortap.pipeline.engine.executors import Threads
from tensortap.pipeline.frontends.onnx.load import from_proto
from tensortap.pipeline.planner.plan import make_plan
from tensortap.pipeline.targets.schemes import SCHEMES
from tests.support.models import build, node, normal, plan_of
from tests.support.oracles import session, snr_db
from tests.support.quantizing import scalar

FEEDS = {"t0": normal(2, 4, 4, 4)}  # every axis is as long, so that a wrong one is not refused
UNEVEN = scalar([0.02, 1, 0.2, 5])
LAYERS = [
    ("Conv", [normal(4, 4, 3, 3) * UNEVEN[:, None, None, None], normal(4)], {"pads": [1] * 4}),
    ("Conv", [normal(4, 2, 1, 1) * UNEVEN[:, None, None, None]], {"group": 2}),
    ("Conv", [normal(4, 1, 3, 3)], {"group": 4, "pads": [1] * 4}),
    ("ConvTranspose", [normal(4, 2, 1, 1)], {"group": 2}),
    ("MatMul", [normal(4, 4) * UNEVEN], {}),
    ("BatchNormalization", [UNEVEN, normal(4), normal(4, seed=1), UNEVEN + 1], {}),
    ("LayerNormalization", [UNEVEN, normal(4)], {}),
    *((op, [w], {}) for op in ("Mul", "Div", "Add", "Sub") for w in (scalar(-3), scalar([0.5]))),
    *((op, [w], {}) for op in ("Mul", "Add") for w in (UNEVEN, UNEVEN[:, None, None])),
    ("Clip", [scalar(-1), scalar(2)], {}),
    ("MaxPool", [], {"kernel_shape": [3, 3], "pads": [1] * 4}),
    ("Transpose", [], {"perm": [0, 3, 1, 2]}),
    *((op, [], {}) for op in ("Relu", "LeakyRelu", "Sigmoid")),
    *((op, None, {}) for op in ("Add", "Mul")),  # with an earlier tensor
]


@st.composite
def models(draw):
    nodes, constants = [], {}
    chosen = draw(
        st.lists(st.integers(0, len(LAYERS) - 1) | st.integers(0, 4), min_size=2, max_size=7)
    )
    for at, kind in enumerate(chosen):
        op, operands, attributes = LAYERS[kind]
        own = {f"w{kind}_{n}": x for n, x in enumerate(operands or ())}  # so some are shared
        others = [f"t{draw(st.integers(0, at))}"] if operands is None else own
        nodes.append(node(op, [f"t{at}", *others], f"t{at + 1}", **attributes))
        constants |= own
    outputs = {f"t{len(chosen)}", f"t{draw(st.integers(1, len(chosen)))}"}
    return onnx.shape_inference.infer_shapes(build(nodes, FEEDS, constants, sorted(outputs)))


@settings(max_examples=120)
@given(models(), st.sampled_from(SCHEMES))
def test_no_rewrite_changes_the_function(model, scheme):
    first = plan_of(model, FEEDS, threads=1)

    def case(graph):
        types = {"t0": first.facts.type_of("t0")}
        return Case(make_plan(graph, bind_graph(graph), types, first.parallelism), FEEDS)

    graph = prepared(from_proto(model), first.facts)
    graph = folded(graph, case(graph).plan.facts)
    for rewrite in (equalization.with_equal_inputs, equalization.with_equal_results):
        candidates = Candidates(graph, (now := case(graph)).plan.facts, scheme, ())
        graph = rewrite(Quantizer(candidates, ranges_of(candidates.observed(), now, Threads(1))))
    found = Reference.of(case(graph).plan, FEEDS, Threads(1)).outputs
    expected = session(model, every_output=False).run(None, FEEDS)
    for name, values in zip(graph.outputs, expected, strict=True):
        assert np.allclose(found[name], values, atol=1e-5) or snr_db(values, found[name]) > 80
