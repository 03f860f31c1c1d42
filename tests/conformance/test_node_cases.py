import fnmatch
import itertools

import numpy as np
import pytest

from tensortap.pipeline.errors import UserError
from tensortap.workflows.profile.backend import Backend
from tests.conformance.cases import WAYS, node_cases, run_case
from tests.conformance.known_failures import KNOWN_FAILURES
from tests.support.models import build, node, normal


@pytest.mark.parametrize("way", WAYS)
def test_exactly_the_known_failures_fail(way):
    cases, patterns = node_cases(), itertools.chain(*KNOWN_FAILURES.values())
    matches = {pattern: fnmatch.filter(cases, pattern) for pattern in patterns}
    assert [pattern for pattern, names in matches.items() if not names] == []
    known = set().union(*matches.values())
    failures = {name: run_case(case, *WAYS[way]).failure for name, case in cases.items()}
    new = [f"{name}: {why}" for name, why in failures.items() if why and name not in known]
    assert not new, "\n".join(new)
    assert [name for name in known if not failures[name]] == [], "these pass now: unlist them"


def test_the_backend_takes_inputs_in_each_of_onnxs_forms():
    x = normal(2, 3)
    model = build([node("Neg", "x", "y")], {"x": x})
    for inputs in (x, [x], {"x": x}):
        np.testing.assert_array_equal(Backend.run_model(model, inputs), [-x])
    with pytest.raises(UserError, match="takes 1 input"):
        Backend.run_model(model, [x, x])
    with pytest.raises(UserError, match="CUDA"):
        Backend.prepare(model, "CUDA")
