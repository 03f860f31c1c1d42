"""A statistics as the JSON that `batch` prints and stores. See docs/batch.md for the keys."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from tensortap.ops.tensors import is_float
from tensortap.pipeline.analysis.profile.batch_statistics import (
    BatchStatistics,
    SampleScore,
    TensorStatistics,
)
from tensortap.pipeline.store.reader import FORMAT_VERSION
from tensortap.pipeline.store.strict_json import encode_number
from tensortap.workflows.inputs.preprocessing import is_image


def summarise(
    mark: Mapping[str, Any],
    statistics: BatchStatistics,
    transdata: dict[str, Any] | None,
    complete: bool = True,
) -> dict[str, Any]:
    """`mark` is what the job's store says of itself."""
    low = mark["heading"]["precision"] != "fp32"
    tightest, headroom = statistics.tightest
    return {
        "format_version": FORMAT_VERSION,
        **mark["heading"],
        "complete": complete,
        "error": None if complete else mark.get("error"),
        "samples": statistics.samples,
        "computed": 0,
        "failed": list(map(asdict, statistics.failed)),
        "non_finite_samples": statistics.non_finite,
        "headroom": encode_number(headroom),
        "tightest": tightest,
        "output_snr_db": encode_number(statistics.output_snr_db)
        if low and statistics.samples
        else None,
        "tensors": [_row(name, tensor) for name, tensor in statistics.tensors.items()],
        "worst": [_worst(score, mark["profile"], low) for score in statistics.worst],
        "transdata": transdata,
    }


def _row(name: str, tensor: TensorStatistics) -> dict[str, Any]:
    statistics, deviation, used = tensor.statistics, tensor.deviation, tensor.samples > 0
    figures: dict[str, float | None] = {
        "mean": statistics.mean,
        "std": statistics.std,
        "ave_grow_rate": statistics.ave_grow_rate,
        **dict(zip(("min", "max"), statistics.finite_range, strict=True)),
        "peak": tensor.peak,
        "headroom": tensor.headroom if is_float(tensor.dtype) else None,
        **{key: getattr(deviation, key, None) for key in ("snr_db", "cosine", "max_abs_error")},
    }
    return {
        "name": name,
        "layer": tensor.layer,
        "op": tensor.op,
        "unused": not used,
        "shape": None if tensor.shape is None else list(tensor.shape),
        "dtype": tensor.dtype.name if used else None,
        "samples": tensor.samples,
        **{key: encode_number(x) if used and x is not None else None for key, x in figures.items()},
        "peak_sample": tensor.peak_sample,
        "nan": statistics.nan,
        "inf": statistics.inf,
        "non_finite_samples": tensor.non_finite,
        "over_limit_samples": tensor.over_limit,
    }


def _worst(score: SampleScore, profile: Mapping[str, Sequence[str]], low: bool) -> dict[str, Any]:
    images = profile["images"] if is_image(score.location) else ()
    return {
        "sample": score.sample,
        "first_non_finite": score.first_non_finite,
        "headroom": encode_number(score.headroom),
        "tightest": score.tightest,
        "output_snr_db": encode_number(score.snr_db) if low else None,
        "command": shlex.join([*profile["command"], *images, "--sample", score.location]),
    }
