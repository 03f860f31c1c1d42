"""Numbers as spreadsheets save them, with either decimal mark and with thousands grouped."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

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
_STRETCH = 1024
_PLAIN = re.compile(r"(?:[0-9]{1,24}+(?:\.[0-9]{0,24}+)?+ )++")


def decimal_mark(column: Iterable[str]) -> str | None:
    """The mark of the first number that can be read in only one way, as 1,234 cannot."""
    for text in itertools.filterfalse(str.isdecimal, column):
        marks = [mark for mark in _PATTERNS if parse_number(text, mark) is not None]
        if len(marks) == 1:
            return marks[0]
    return None


def parse_number(text: str, mark: str) -> float | None:
    """None for anything but a finite number that is not negative."""
    readable = len(text) <= _MAX_LENGTH and _PATTERNS[mark].fullmatch(text)
    return float(text.translate(_TO_PYTHON[mark])) if readable else None


def parse_numbers(column: Sequence[str], mark: str) -> Iterator[float | None]:
    """As `parse_number`. A stretch that is all as msprof writes it is checked in one match."""
    for start in range(0, len(column), _STRETCH):
        texts = column[start : start + _STRETCH]
        joined = " ".join(texts)
        is_plain = mark == "." and joined.count(" ") < len(texts) and _PLAIN.fullmatch(f"{joined} ")
        yield from map(float, texts) if is_plain else (parse_number(x, mark) for x in texts)
