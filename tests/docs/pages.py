"""Takes the manual apart: its code blocks, commands, links and headings."""

import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "README.zh.md", *sorted(ROOT.glob("docs/*.md"))]


class Command(NamedTuple):
    line: str
    shown: str = ""


def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def blocks(page):
    return [(token.info, token.content) for token in _tokens(page) if token.type == "fence"]


def commands(language, code):
    """A `console` block shows each command's output below it."""
    code = code.replace("\\\n", "")
    if language == "console":
        return [Command(*part.split("\n", 1)) for part in re.split(r"(?m)^\$ ", code)[1:]]
    return [Command(line) for line in code.splitlines()] if language == "sh" else []


def links(page):
    found = (token.attrs.get("href") or token.attrs.get("src") for token in _inline(page))
    return [link for link in found if link and "://" not in link]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = _tokens(page)
    headings = (tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
