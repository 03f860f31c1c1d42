"""Numbers as spreadsheets save them, with either decimal mark and with thousands grouped."""

import re
from collections.abc import Iterable

_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '\u2019\u00a0\u202f"


def _pattern(mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_SPACERS}]\d{{3}})+"
    number = rf"(\d{{1,24}}|{grouped})([{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"\+?({number})(e[-+]?\d{{1,2}})?", re.I | re.A)


_PATTERNS = {mark: _pattern(mark) for mark in _OTHER_MARK}
_TO_PYTHON = {
    mark: str.maketrans(mark, ".", other + _SPACERS) for mark, other in _OTHER_MARK.items()
}
_MAX_LENGTH = 64


def decimal_mark(column: Iterable[str]) -> str | None:
    """The mark of the first number that can be read in only one way, as 1,234 cannot."""
    for text in column:
        marks = [mark for mark in _PATTERNS if parse_number(text, mark) is not None]
        if len(marks) == 1:
            return marks[0]
    return None


def parse_number(text: str, mark: str) -> float | None:
    """None for anything but a finite number that is not negative."""
    readable = len(text) <= _MAX_LENGTH and _PATTERNS[mark].fullmatch(text)
    return float(text.translate(_TO_PYTHON[mark])) if readable else None
