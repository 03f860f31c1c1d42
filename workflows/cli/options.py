"""Gives a command the flags of its groups of options, and has the few that only print."""

import functools
import inspect
from collections.abc import Callable, Collection
from contextlib import closing
from typing import Annotated, Any, Literal

import typer

from tensortap.workflows.cli.progress import wait_for_interrupt
from tensortap.workflows.options.checks import switch
from tensortap.workflows.options.declaration import Group, Option, named_parameters, options_of
from tensortap.workflows.options.groups import Placement

Command = Callable[..., bool | None]  # returns whether it has a finding

ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="An .onnx or .nb file, a Paddle model, hf://OWNER/REPO/PATH or example:segmenter.",
    ),
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A store made with -o.")]
_printing = functools.partial(typer.Option, rich_help_panel="Results")
Format = Annotated[
    Literal["table", "lite", "csv"],
    _printing("--format", help="lite is Paddle-Lite's own table.", case_sensitive=False),
]
Json = Annotated[bool, _printing("--json", help="Print one JSON object.")]
AllRows = Annotated[bool, _printing("--all-rows", help="At a terminal, show all of a long table.")]
_KEEP_OPEN = Option(
    "Where it runs", False, switch, "Keep the dashboard open until Ctrl-C.", flags=("--keep-open",)
)


def flags(
    *groups: type[Group], without: Collection[str] = (), **defaults: Any
) -> Callable[[Command], Command]:
    """As `takes`, for a command. Its `**keywords` are the flags that were given, as keywords."""

    def decorate(command: Command) -> Command:
        own = named_parameters(command)
        options = options_of(groups, [*without, *own], defaults)
        if placement := next((group for group in groups if issubclass(group, Placement)), None):
            options["keep_open"] = _KEEP_OPEN

        @functools.wraps(command)
        def run(**typed: Any) -> None:
            given = {name: typed.pop(name) for name in options if name in typed}
            keywords = typed | {
                name: options[name].parse(value)
                for name, value in given.items()
                if value is not None
            }
            if placement and keywords.pop("keep_open", False):
                finding = _run_and_wait(command, keywords, placement)
            else:
                finding = command(**keywords)
            raise typer.Exit(1 if finding else 0)

        added = [_parameter(name, declared) for name, declared in options.items() if declared.help]
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in own.values()]
        vars(run)["__signature__"] = inspect.Signature([*added, *parameters])
        return run

    return decorate


def _parameter(name: str, declared: Option) -> inspect.Parameter:
    text = declared.help
    kind: Any = declared.accepts if declared.accepts in (bool, int, float) else str
    if type(declared.default) in (str, int):
        text = f"{text} Default: {declared.default}."
    if declared.repeatable:
        text, kind = f"{text} Repeatable.", list[str]
    flag = typer.Option(
        *declared.flags, help=text, metavar=declared.metavar, rich_help_panel=declared.panel
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, flag]
    )


def _run_and_wait(
    command: Command, keywords: dict[str, Any], group: type[Placement]
) -> bool | None:
    """The cluster is opened here, so that it outlives the job."""
    from tensortap.workflows.placement import open_cluster

    others = {name: value for name, value in keywords.items() if name not in Placement.options()}
    with closing(open_cluster(group.of(keywords | {"dashboard": True}))) as cluster:
        finding = command(**others, client=cluster.client)
        wait_for_interrupt()
    return finding
