"""The forms of `--keep-fp32`: a name, a glob, `op:TYPE` or `@FILE`. And a short form of a list."""

import fnmatch
import glob
import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tensortap.pipeline.errors import UserError, did_you_mean
from tensortap.pipeline.ir.graph import Graph
from tensortap.workflows.formats.decoding import decoding

_OP, _FILE = "op:", "@"
_MAX_PLAIN, _MIN_MATCHES = 8, 3
_OPEN_PARTS = ("(?!)", r"(?<=/)[^/]+$", r"(?<=/)[^/]+(?=/[^/]+$)")
_NUMBER = re.compile(r"\d+")


class LayerNames:
    """A layer of `graph` goes by any `loaded` one that was fused into it, or by their outputs."""

    def __init__(self, graph: Graph, loaded: Graph) -> None:
        self._layers = {member: layer.name for layer in graph.layers for member in layer.names}
        remaining = [layer for layer in loaded.layers if layer.name in self._layers]
        self._exact = {x: self._layers[y.name] for y in remaining for x in y.outputs} | self._layers
        self._ops = defaultdict[str, set[str]](set)
        for layer in (*remaining, *graph.layers):
            self._ops[layer.op].add(self._layers.get(layer.name, layer.name))

    def resolve(self, patterns: Iterable[str]) -> set[str]:
        kept = set[str]()
        for pattern in patterns:
            is_file = pattern.startswith(_FILE) and pattern not in self._exact
            for entry in _lines(pattern.removeprefix(_FILE)) if is_file else [pattern]:
                if not (found := self._matches(entry)):
                    known = [*self._exact, *(_OP + op for op in self._ops)]
                    where = f", which {pattern.removeprefix(_FILE)} names" * is_file
                    raise UserError(
                        f"The model has no layer {entry!r}{where}.{did_you_mean(entry, known)}"
                    )
                kept |= found
        return kept

    def shortened(self, kept: Collection[str]) -> list[str]:
        """Patterns that resolve to exactly these layers."""
        wanted, left = set(kept), dict.fromkeys(kept)
        if len(left) <= _MAX_PLAIN:
            return list(left)
        tried = dict.fromkeys([*(_OP + op for op in self._ops), *_globs(left)])
        exact = {x: found for x in tried if (found := self._matches(x)) <= wanted}
        patterns = []
        while exact:
            best = max(exact, key=lambda pattern: len(exact[pattern] & left.keys()))
            if len(exact[best] & left.keys()) < _MIN_MATCHES:
                break
            patterns.append(best)
            left = dict.fromkeys(name for name in left if name not in exact[best])
        return [*patterns, *left]

    def _matches(self, pattern: str) -> set[str]:
        if pattern in self._exact:
            return {self._exact[pattern]}
        if pattern.lower().startswith(_OP):
            op = pattern[len(_OP) :].strip().lower()
            return {name for own, names in self._ops.items() if own.lower() == op for name in names}
        matches = re.compile(fnmatch.translate(pattern)).match
        return {self._layers[name] for name in filter(matches, self._layers)}


def _lines(file: str) -> list[str]:
    with decoding(file, "UTF-8 text"):
        text = Path(file).expanduser().read_text("utf-8-sig")
    return [line for line in map(str.strip, text.splitlines()) if line]


def _globs(names: Iterable[str]) -> Iterator[str]:
    """With the numbers open; with one open; with its last digit among those that occur.

    Each also with the last part of the path open, or the one before.
    """
    forms = defaultdict[tuple[str, ...], list[str]](list)
    for exact in map(glob.escape, names):
        for name in dict.fromkeys(re.sub(part, "*", exact) for part in _OPEN_PARTS):
            forms[(_NUMBER.sub("*", name),)].append("")
            for start, end in (number.span() for number in _NUMBER.finditer(name)):
                forms[(f"{name[:start]}*{name[end:]}",)].append("")
                forms[name[: end - 1], name[end:]].append(name[end - 1])
    for parts, digits in sorted(forms.items(), key=lambda form: len(form[0])):
        if len(digits) >= _MIN_MATCHES:
            listed = "".join(sorted(set(digits)))
            is_run = len(listed) > 2 and listed in string.digits
            yield (f"[{listed[0]}-{listed[-1]}]" if is_run else f"[{listed}]").join(parts)
