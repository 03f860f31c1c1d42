"""The judge on arrays alone, as it meets a device's dump."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortap import UserError, register_metric
from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.analysis.verdict.metrics import METRICS
from tensortap.pipeline.analysis.verdict.records import Judgement
from tests.support.models import normal
from tests.support.oracles import snr_db


def judgement(reference, other, *metrics):
    return Judge.of(metrics, 20, ["y"]).sample({"y": reference}, {"y": other}, {})


def judged(reference, other, *metrics):
    return judgement(reference, other, *metrics).outputs(("y",))[0]


def channels(*groups, count=300, seed=0):
    """Each group is a number of channels and their peak."""
    peaks = np.repeat([peak for _, peak in groups], [number for number, _ in groups])
    return (np.random.default_rng(seed).random((1, len(peaks), count)) * peaks[:, None]).astype(
        "f4"
    )


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@given(st.permutations(range(3)), st.integers(1, 80), st.booleans(), st.integers(0, 99))
def test_lost_scores_are_found_along_any_axis(order, classes, boxes_first, seed):
    groups, start = ([(4, 640), (classes, 1)], 4) if boxes_first else ([(classes, 1), (4, 640)], 0)
    exact = channels(*groups, seed=seed)
    lost = exact.copy()
    lost[:, start : start + classes] = 0
    found = judged(exact.transpose(order), lost.transpose(order))
    assert snr_db(exact, lost) > 40
    worst = min(found.parts, key=lambda part: part.snr_db)
    assert (found.ok, worst.axis) == (False, order.index(1))
    assert (worst.start, worst.stop) == (start, start + classes)
    assert found.explanation.endswith("all zero")
    assert judged(exact.transpose(order), exact.astype("f2").astype("f4").transpose(order)).ok


@pytest.mark.parametrize("lost", [slice(4, 5), slice(7, None, 3), slice(56, None)])
def test_a_pose_head_has_three_scales(lost):
    exact = channels((4, 640), (1, 1), *[(2, 640), (1, 1)] * 17, (6, 25))
    other = exact.copy()
    other[:, lost] = 0
    assert snr_db(exact, other) > 30
    assert not judged(exact, other).ok


def test_classes_that_are_all_next_to_zero_raise_no_alarm():
    exact = channels((4, 640), (2, 0.9), (78, 1e-6))
    flushed = np.where(exact < 1e-4, 0, exact)
    assert judged(exact, flushed).ok
    blank = channels((4, 640), (80, 1e-3))
    assert judged(blank, np.where(blank < 1e-2, 0, blank)).ok


def test_labels_are_judged_by_the_share_that_changed():
    labels = np.arange(100, 300)
    found = judged(labels, labels + (labels % 20 == 0))
    assert (found.ok, found.metric, found.value) == (False, "exact", 0.95)
    assert found.explanation == "y has changed in 10 of 200 values"
    assert judged(labels, labels + (labels == 100)).ok


def test_top1_is_shown_for_probabilities_and_does_not_decide():
    exact = np.tile(np.float32([0.501, 0.499]), (4, 1))
    other = exact.copy()
    other[0] = other[0, ::-1]
    assert (judged(exact, other).ok, judged(exact, other).top1) == (True, 0.75)
    assert not judged(exact, other, "top1").ok
    assert judged(exact, other, "y=TOP1:0.7").ok
    assert judged(normal(4, 9), normal(4, 9)).top1 is None


def test_metrics_agree_with_numpy():
    x = normal(50, 10)
    y = x + normal(50, 10, seed=1) / 2
    p, q = softmax(x.astype("f8")), softmax(y.astype("f8"))
    expected = {
        "snr": snr_db(x, y),
        "cosine": (x * y).sum() / np.linalg.norm(x) / np.linalg.norm(y),
        "top1": (x.argmax(1) == y.argmax(1)).mean(),
        "iou@0.3": ((x > 0.3) & (y > 0.3)).sum() / ((x > 0.3) | (y > 0.3)).sum(),
        "kl": (p * np.log(p / q)).sum(1).mean(),
        "exact": 0,
    }
    found = judged(x, y, *expected).metrics
    assert [m.value for m in found] == pytest.approx([*expected.values()], rel=1e-4)
    assert not any(m.ok for m in found)
    assert judged(p, q, "kl").value == pytest.approx(expected["kl"], rel=1e-4)


def test_ctc_compares_what_is_decoded():
    def steps(*rows):
        return np.eye(4, dtype="f4")[np.array(rows)]

    exact = steps([1, 1, 0, 2, 0], [1, 0, 1, 3, 3])
    assert judged(exact, steps([0, 1, 2, 2, 2], [1, 0, 1, 0, 3]), "ctc").value == 1
    assert judged(exact, steps([0, 1, 2, 2, 2], [1, 1, 1, 3, 3]), "ctc").value == 0.5
    assert judged(steps([1, 3, 2]), steps([1, 2, 3]), "ctc@-1").ok


def test_boxes_are_matched_by_class_and_overlap_in_any_order():
    rows = np.float32([[0, 0, 10, 10, 0.9, 1], [20, 20, 40, 40, 0.8, 2], [5, 50, 9, 70, 0.7, 1]])
    nudged = rows[::-1] + np.float32([0.5, 0, 0.5, 0, 0.01, 0])
    assert judged(rows, nudged, "boxes").value == 1
    assert judged(rows, rows[:2], "boxes").value == pytest.approx(2 / 3)
    relabelled = rows + np.float32([[0] * 5 + [1], [0] * 6, [0] * 6])
    assert judged(rows, relabelled, "boxes").value == 2 / 4
    raw = channels((4, 640), (3, 1))
    assert judged(raw, raw[..., ::-1], "boxes").ok
    assert judged(raw, raw * np.float32([1] * 4 + [0] * 3)[:, None], "boxes").value == 0
    with pytest.raises(UserError, match="boxes cannot judge 'y'"):
        judged(normal(9), normal(9), "boxes")


@pytest.mark.parametrize("metric", ["snr", "cosine", "top1", "iou", "ctc", "kl"])
def test_a_new_nan_or_another_shape_fails_every_metric(metric):
    x = normal(200, 5)
    other = x.copy()
    other[0, x[0].argmax()] = np.nan
    assert judged(x, x, metric).ok
    assert not judged(x, other, metric).ok
    assert not judged(x, x[1:], metric).ok


@given(st.integers(1, 7))
def test_records_merge_to_those_of_all_the_samples(cut):
    x, y = normal(8, 6, 5), normal(8, 6, 5) + normal(8, 6, 5, seed=1) / 3
    each = [judgement(*pair, "top1:0.5", "iou", "kl") for pair in zip(x, y, strict=True)]
    first, second = (functools.reduce(Judgement.merge, part) for part in (each[:cut], each[cut:]))
    (merged,), whole = first.merge(second).outputs(("y",)), judged(x, y, "top1", "iou", "kl")
    assert [m.value for m in merged.metrics] == pytest.approx([m.value for m in whole.metrics])
    assert merged.worst_snr_db == pytest.approx(min(map(snr_db, x, y)), abs=0.01)


def test_a_faint_sample_counts_only_where_there_is_no_other():
    faint, plain = judgement(normal(9) / 1e5, np.zeros(9, "f4")), judgement(normal(9), normal(9))
    assert (faint.ok, faint.degraded_samples) == (False, 1)
    assert (faint.merge(plain).ok, faint.merge(plain).degraded_samples) == (True, 0)
    assert plain.rank < faint.rank


def test_a_users_metric_is_averaged(monkeypatch):
    monkeypatch.setattr("tensortap.pipeline.analysis.verdict.metrics.METRICS", dict(METRICS))
    register_metric("gap", limit=1.5, higher_is_better=False)(lambda a, b: abs(a - b).max())
    near, far = (judgement(np.ones(3), np.ones(3) + gap, "gap") for gap in (0.5, 2))
    assert (near.ok, far.ok, near.merge(far).ok) == (True, False, True)
    with pytest.raises(UserError, match="cannot be called"):
        register_metric("SNR", limit=1)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("top5", "snr, cosine, top1, iou, ctc, kl, boxes, exact"),
        ("", "names no metric"),
        ("z=top1", "no output"),
        ("top1:99", "from 0 to 1"),
        ("top1:0,9", "not a number"),
        ("snr@2", "no parameter"),
    ],
)
def test_a_bad_metric_is_refused(typed, words):
    with pytest.raises(UserError, match=words):
        Judge.of([typed], 20, ["y"])


@pytest.mark.parametrize("count", [1, 2, 3, 50])
def test_scores_beside_classes_are_found_in_any_number_of_rows(count):
    rows = np.tile(np.float32([30, 60, 200, 400, 0.7, 6]), (count, 1))
    lost = rows * np.float32([1, 1, 1, 1, 0.5, 1])
    assert judged(rows, lost).explanation == "channel 4 of y is at 6.0 dB"
    assert judged(rows, rows.astype("f2").astype("f4")).ok


def test_boxes_see_a_lost_objectness():
    head = channels((4, 640), (1, 1e-4), (3, 0.9)).transpose(0, 2, 1)
    head[0, :2, 4:6] = 0.9, 0.99
    lost = head.copy()
    lost[..., 4] = 0
    assert (judged(head, head, "boxes").value, judged(head, lost, "boxes").value) == (1, 0)


def test_a_new_nan_fails_boxes_of_another_count():
    rows = np.float32([[0, 0, 10, 10, 0.9, 1]])
    assert not judged(rows, np.vstack([rows, rows * np.nan]), "boxes").ok


def test_kl_refuses_a_single_score():
    with pytest.raises(UserError, match="no classes"):
        judged(np.ones((3, 1), "f4"), np.zeros((3, 1), "f4"), "kl")


def test_top1_of_a_mask_is_the_share_unchanged():
    assert judged(np.ones(4, bool), np.arange(4) < 1, "top1").value == 0.25


def test_a_metric_that_finds_nothing_is_warned_of():
    blank, text = (judgement(x, x, "iou") for x in (np.full(4, 0.3), np.ones(4)))
    assert "iou finds nothing in 'y'" in next(blank.warnings())
    assert not [*blank.merge(text).warnings()]


def test_an_output_that_is_all_nan_on_both_sides_fails():
    found = judged(np.full(3, np.nan), np.full(3, np.nan))
    assert (found.ok, found.explanation) == (False, "y is all NaN, in the reference too")
