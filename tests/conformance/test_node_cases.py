import fnmatch
import itertools

import pytest

from tests.conformance.cases import WAYS, node_cases, run_case
from tests.conformance.known_failures import KNOWN_FAILURES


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
