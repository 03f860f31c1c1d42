"""The manual's examples run, its links lead somewhere, and it knows the real interface.

Blocks marked `sh`, `console` and `python` are run, each page in a folder of its own. A block marked
`py` is an excerpt, and is only compiled.
"""

import inspect
import re
import shlex
import string
import subprocess
from pathlib import Path

import pytest
import typer.main

import tensortap
from tensortap.workflows.cli.app import app
from tests.docs.files import provide
from tests.docs.pages import PAGES, ROOT, anchors, blocks, commands, links
from tests.support.outside import polygraphy

COMMANDS = typer.main.get_command(app).commands
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Commands that are not run here. Any other that this test does not know fails it.
LEFT_OUT = {
    "needs Docker": r"docker |export .*S3_SECRET_KEY",
    "needs Kubernetes": r"kubectl ",
    "needs SLURM": r"python deploy/slurm/",
    "listens on fixed ports": r"dask (scheduler|worker) ",
    "installs": r"(git clone|cd|pip install|source|\.) ",
    "runs tests or benchmarks": r"make |pytest |\S*python -m tests\.",
}
MAY_FIND = ("diagnose", "compare")


def parsed(words):
    """Raises for a flag or an argument that the command does not take."""
    return COMMANDS[words[0]].make_context(words[0], words[1:]).params


def gist(text):
    """Without what differs between machines: the figures, and so the widths of columns."""
    return " ".join(re.sub(r"-{3,}|-?\d[\d.,]*(e[+-]\d+)?", "#", text).split())


def run_command(cli, command, variables):
    if any(re.match(pattern, command.line) for pattern in LEFT_OUT.values()):
        return
    words = shlex.split(string.Template(command.line).substitute(variables), comments=True)
    match words:
        case []:
            pass
        case [assignment] if "=" in assignment:
            variables.update([assignment.split("=", 1)])
        case ["polygraphy", *arguments]:
            subprocess.run([*polygraphy(), *arguments], check=True, capture_output=True)
        case ["tensortap", *arguments] if "--scheduler" in arguments:
            assert parsed(arguments)["scheduler"]
        case ["tensortap", *arguments, ">", file]:
            Path(file).write_text(run_tensortap(cli, arguments, ""), encoding="utf-8")
        case ["tensortap", *arguments]:
            run_tensortap(cli, arguments, command.shown)
        case _:
            pytest.fail(f"Run this command here, or leave it out by name: {command.line}")


def run_tensortap(cli, arguments, shown):
    result = cli(*arguments)
    assert result.code == 0 or (result.code == 1 and arguments[0] in MAY_FIND), result.err
    for passage in re.split(r"(?m)^\s*\.\.\.$", shown):
        assert gist(passage) in gist(result.out)
    return result.out


@each_page
def test_the_examples_run(cli, page):
    variables, namespace = {}, {"__name__": "manual"}
    for language, code in blocks(page):
        typed = commands(language, code)
        provide(" ".join(command.line for command in typed) if typed else code)
        for command in typed:
            run_command(cli, command, variables)
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "py":
            compile(code, page.name, "exec")
        elif language == "toml":
            provide("jobs.toml")
            run_tensortap(cli, ["batch", "jobs.toml"], "")
        else:
            assert language in ("sh", "console", "json", "yaml", "text", "")


@each_page
def test_the_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_an_example_in_its_help(cli, name):
    example = " ".join(COMMANDS[name].help.partition("Example: ")[2].split())
    assert example.startswith(f"tensortap {name} ")
    assert parsed(shlex.split(example)[1:])
    for flag in ("--help", "-h"):
        assert example in " ".join(cli(name, flag).out.split())


def test_every_flag_is_in_the_manual():
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text("utf-8") for page in PAGES)))
    flags = (p.opts for c in COMMANDS.values() for p in c.params if p.opts[0].startswith("-"))
    assert [names for names in flags if words.isdisjoint(names)] == []


def test_the_python_page_has_the_real_names_and_arguments():
    text = (ROOT / "docs" / "python.md").read_text("utf-8")
    assert set(tensortap.__all__) <= set(re.findall(r"\w+", text))
    calls = re.findall(r"`(\w+)\(([\w, ]+)\)`", text)
    shown = {name: arguments.split(", ") for name, arguments in calls if name in tensortap.__all__}
    assert len(shown) > 5
    for name, arguments in shown.items():
        parameters = inspect.signature(getattr(tensortap, name)).parameters.values()
        assert arguments == [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]


def test_the_readme_links_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set((ROOT / "docs").glob("*.md")) <= linked
