"""Names and numbers as text. A name from a user's model stays text wherever it is shown."""

import json
import math
import os
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: str) -> str:
    """With control characters spelled out, so that none can move the cursor or start a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def pasteable(command: str) -> str:
    """A `printable` form of what `shlex` quoted, which Bash and Zsh read as the same words."""
    return "".join(c if c.isprintable() else _shell_escape(c) for c in command)


def _shell_escape(character: str) -> str:
    """It stands inside single quotes, which are closed before it and opened again."""
    escapes = "".join(f"\\x{byte:02x}" for byte in os.fsencode(character))
    return f"'$'{escapes}''"


def spreadsheet_text(text: str) -> str:
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def as_json(result: dict[str, Any]) -> str:
    return json.dumps(result, allow_nan=False) + "\n"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def short_name(place: str) -> str:
    return PurePath(place).name or place


def _formatter(spec: str) -> Callable[[float], str]:
    def formatted(value: float) -> str:
        if math.isfinite(value):
            return format(value, spec)
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"

    return formatted


_general, tenths, six_places, whole = map(_formatter, (",.5g", "z,.1f", ".6f", ",.0f"))


def five_digits(value: float) -> str:
    return whole(value) if 1e4 <= abs(value) < 1e7 else _general(value)


def decibels(snr: float) -> str:
    return f"{tenths(snr)} dB"
