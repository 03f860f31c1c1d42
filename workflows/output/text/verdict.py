"""What the judge found, in the same words for every command and page."""

import math
from collections.abc import Iterable

from tensortap.pipeline.analysis.verdict.records import MetricVerdict, OutputVerdict
from tensortap.workflows.text import decibels


def worst_first(outputs: Iterable[OutputVerdict]) -> list[OutputVerdict]:
    return sorted(outputs, key=lambda output: (output.ok is not False, worst_snr(output)))


def output_state(output: OutputVerdict) -> str:
    snr, names_a_part = worst_snr(output), len(output.parts) > 1 and bool(output.explanation)
    if output.nan or output.inf:
        return f"{output.nan:,} NaN and {output.inf:,} infinite values"
    metrics = [_metric(found) for found in output.metrics if found.metric != "snr"]
    if math.isinf(snr):
        unlike = "not comparable value by value" if output.ok else "nothing like the float32 result"
        unlike = output.explanation or unlike
        return ", ".join(["the same as in float32" if snr > 0 else unlike, *metrics])
    limits = [f" (under {x.limit:g})" for x in output.metrics if x.metric == "snr" and not x.ok]
    where = " at worst" if snr < output.snr_db - 0.05 else ""
    words = [*metrics, f"SNR {decibels(snr)}{where}{''.join(limits[:1])}"]
    words += [f"cosine {output.cosine:.6f}"] * (not metrics and not names_a_part)
    if output.top1 is not None and not any(found.metric == "top1" for found in output.metrics):
        words.append(f"top-1 agreement {output.top1:.1%}")
    says_more = names_a_part or (output.explanation and not output.explanation.endswith(" dB"))
    return ", ".join(words) + (f": {output.explanation}" if says_more else "")


def storage_only_lines(target: str, precision: str) -> list[str]:
    """For a verdict in fp16 that no device's arithmetic went into."""
    words = (
        "This covers storage only. A runtime that also sums in fp16 can do worse: "
        "give --target arm, mnn, ncnn, ort-arm or opencl."
    )
    return [words] * ((target, precision) == ("host", "fp16"))


def samples_line(degraded: int, samples: int, worst: str | None) -> str:
    line = f"{degraded:,} of {samples:,} samples {'is' if degraded == 1 else 'are'} degraded"
    return f"{line}; the worst is {worst}." if worst else f"{line}."


def worst_snr(output: OutputVerdict) -> float:
    return output.snr_db if output.worst_snr_db is None else output.worst_snr_db


def _metric(found: MetricVerdict) -> str:
    side = "over" if found.value > found.limit else "under"
    return f"{found.metric} {found.value:.6g}" + ("" if found.ok else f" ({side} {found.limit:g})")
