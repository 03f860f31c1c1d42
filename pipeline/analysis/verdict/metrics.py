"""The ways to judge an output, and `--metric`, which chooses among them."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.verdict.detections import matched
from tensortap.pipeline.analysis.verdict.records import SNR
from tensortap.pipeline.dispatch.plugins import UsersFunction, load_installed_plugins
from tensortap.pipeline.errors import UserError

Function = TypeVar("Function", bound=Callable[[Array, Array], float])
# Of the reference, the other side and a parameter: a total, and the count that it is over.
Measure = Callable[[Array, Array, float], tuple[float, float]]

COSINE, BOXES, EXACT = "cosine", "boxes", "exact"


class Metric(NamedTuple):
    """One with no `measure` is that of an output's worst part. `parameter` is its default."""

    name: str
    limit: float
    measure: Measure | None = None
    parameter: float | None = None
    higher_is_better: bool = True
    any_shape: bool = False


class Criterion(NamedTuple):
    """`output` is None for every output. An SNR with no `limit` has that of `--min-snr`."""

    output: str | None
    metric: Metric
    limit: float | None


def _exact(reference: Array, other: Array, _: float) -> tuple[float, float]:
    same = (reference == other) | ((reference != reference) & (other != other))
    return int(same.sum()), same.size


def top1(reference: Array, other: Array, _: float = 0) -> tuple[float, float]:
    return _exact(_decisions(reference), _decisions(other), 0)


def _iou(reference: Array, other: Array, threshold: float) -> tuple[float, float]:
    ours, theirs = reference > threshold, other > threshold
    return int((ours & theirs).sum()), int((ours | theirs).sum())


def _ctc(reference: Array, other: Array, blank: float) -> tuple[float, float]:
    return _ctc_of_labels(_decisions(reference), _decisions(other), blank % reference.shape[-1])


def _ctc_of_labels(reference: Array, other: Array, blank: float) -> tuple[float, float]:
    def decoded(labels: Array) -> list[list[int]]:
        steps = np.atleast_1d(labels).astype(np.int64)
        rows = steps.reshape(math.prod(steps.shape[:-1]), steps.shape[-1])
        return [row[(np.diff(row, prepend=-1) != 0) & (row != blank)].tolist() for row in rows]

    same = [ours == theirs for ours, theirs in zip(decoded(reference), decoded(other), strict=True)]
    return sum(same), len(same)


def _kl(reference: Array, other: Array, _: float) -> tuple[float, float]:
    ours, theirs = (np.asarray(x, np.float64) for x in (_with_classes(reference), other))
    if are_probabilities(ours):
        # What a half type flushes to zero is no certainty.
        ours, theirs = (np.log(np.maximum(x, 1e-8)) for x in (ours, theirs))
    ours, theirs = (x - np.logaddexp.reduce(x, -1, keepdims=True) for x in (ours, theirs))
    terms = np.where(np.isneginf(ours), 0, np.exp(ours) * (ours - theirs))
    return terms.sum(), math.prod(terms.shape[:-1])


def _decisions(x: Array) -> Array:
    return np.asarray(_with_classes(x).argmax(axis=-1))


def _with_classes(x: Array) -> Array:
    if not x.ndim or x.shape[-1] < 2:
        raise ValueError("its last axis has no classes to choose among")
    return x


def for_labels(metric: Metric) -> Metric:
    """Labels are decisions already, in whatever type they are held."""
    of_labels: dict[str, Measure] = {"top1": _exact, "ctc": _ctc_of_labels}
    return metric._replace(measure=of_labels.get(metric.name, metric.measure))


def are_probabilities(x: Array) -> bool:
    has_classes = x.dtype.kind == "f" and x.ndim > 0 and x.shape[-1] > 1 and x.size > 0
    return has_classes and x.min() >= 0 and bool(np.abs(x.sum(axis=-1) - 1).max() < 0.01)


METRICS = {
    metric.name: metric
    for metric in (
        Metric(SNR, 20.0),
        Metric(COSINE, 0.99),
        Metric("top1", 0.99, top1),
        Metric("iou", 0.95, _iou, parameter=0.5),
        Metric("ctc", 0.99, _ctc, parameter=0),
        Metric("kl", 0.01, _kl, higher_is_better=False),
        Metric(BOXES, 0.95, matched, parameter=0.25, any_shape=True),
        Metric(EXACT, 1.0, _exact),
    )
}
_BUILT_IN = frozenset(METRICS)
_NAME = r"[A-Za-z_][\w.-]*"


def register_metric(
    name: str, *, limit: float, higher_is_better: bool = True
) -> Callable[[Function], Function]:
    """Register a function of (reference, other) as a metric that `--metric` can name.

    It is given one output of one sample, as read-only arrays, and returns a number. A dataset is
    judged by the mean of those. `limit` is the default of the value that still passes.
    """
    if name.lower() in _BUILT_IN or not re.fullmatch(_NAME, name):
        raise UserError(f"A metric cannot be called {name!r}. Give it a plain name of its own.")

    def register(function: Function) -> Function:
        call = UsersFunction(function)

        def measure(reference: Array, other: Array, _: float) -> tuple[float, float]:
            return float(np.asarray(call(reference, other)).item()), 1

        METRICS[name.lower()] = Metric(name, limit, measure, None, higher_is_better, any_shape=True)
        return function

    return register


def parse_criterion(typed: str) -> Criterion:
    """Of `[OUTPUT=]NAME[@PARAMETER][:LIMIT]`. An output's name may hold any character."""
    load_installed_plugins()
    output, _, rest = typed.rpartition("=")
    match = re.fullmatch(rf"\s*({_NAME})\s*(?:@([^:]*))?(?::(.*))?", rest)
    if match is None or (metric := METRICS.get(match[1].lower())) is None:
        raise UserError(
            f"--metric {typed!r} names no metric. Give [OUTPUT=]NAME[:LIMIT], "
            f"where NAME is one of {', '.join(METRICS)}."
        )
    parameter, limit = (
        None if text is None else _number(typed, text) for text in match.group(2, 3)
    )
    if parameter is not None:
        if metric.parameter is None:
            raise UserError(f"--metric {typed!r}: {metric.name} takes no parameter after an @.")
        metric = metric._replace(parameter=parameter)
    is_share = metric.name in _BUILT_IN - {SNR, "kl"}
    if is_share and limit is not None and not 0 <= limit <= 1:
        raise UserError(
            f"--metric {typed!r}: the limit of {metric.name} is from 0 to 1, as in 0.95."
        )
    return Criterion(output.strip() or None, metric, limit)


def _number(typed: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UserError(f"--metric {typed!r}: {text!r} is not a number such as 0.95.")
    return number
