"""JSON has no NaN or infinity, so they are written as the strings "nan", "inf" and "-inf"."""

import math


def encode_number(number: float) -> float | str:
    return number if math.isfinite(number) else str(number)


def decode_number(encoded: float | str | None) -> float:
    if encoded is None:
        return math.nan
    return float(encoded) if isinstance(encoded, str) else encoded
