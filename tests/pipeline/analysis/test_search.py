import math

from hypothesis import given
from hypothesis import strategies as st

from tensortap.pipeline.analysis.diagnosis.search import search

LAYERS = [f"layer{number}" for number in range(200)]


def counted(ranked, restores, limit=10_000):
    tried = []
    return search(ranked, 0, lambda kept: tried.append(kept) or restores(kept), limit), tried


@given(culprits=st.sets(st.sampled_from(LAYERS), min_size=1, max_size=8))
def test_every_culprit_is_found_wherever_it_is_ranked(culprits):
    found, tried = counted(LAYERS, culprits.issubset)
    assert (set(found.layers), found.minimal) == (culprits, True)
    assert len(set(tried)) == len(tried) <= 3 * len(culprits) * math.ceil(math.log2(len(LAYERS)))


def test_a_good_ranking_takes_few_experiments():
    costs = [len(counted(LAYERS, set(LAYERS[:k]).issubset)[1]) for k in (1, 2, 16)]
    assert costs == [1, 3, 23]


@given(working=st.sets(st.frozensets(st.sampled_from(LAYERS[:5]), min_size=1), max_size=20))
def test_none_can_be_dropped_even_where_keeping_more_can_harm(working):
    working = working | {frozenset(LAYERS[:5])}
    kept = frozenset(search(LAYERS[:5], 0, working.__contains__, 100).layers)
    assert kept in working
    assert not any(kept - {layer} in working for layer in kept)


def test_at_the_limit_the_set_still_works_and_is_not_called_minimal():
    found, tried = counted(LAYERS, lambda kept: len(kept) >= 150, limit=30)
    assert (len(found.layers), found.minimal, len(tried)) == (150, False, 30)


def test_at_the_limit_the_suspects_are_still_tried():
    found = search(LAYERS, 3, set(LAYERS[1:150]).issubset, 30)
    assert found == (LAYERS[1:150], LAYERS[1:3])


def test_nothing_is_found_where_nothing_helps():
    found, tried = counted(LAYERS, lambda kept: False)
    assert (found, len(tried)) == (None, 9)
    assert search([], 0, lambda kept: True, 10) is None
