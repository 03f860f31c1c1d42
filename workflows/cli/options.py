"""Arguments and flags that commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tensortap.pipeline.errors import UserError

_FILE_SUFFIXES = (".csv", ".html", ".json", ".log", ".npy", ".npz", ".onnx", ".txt")


def _flag(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **settings)


ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="An .onnx file, a Paddle model, hf://OWNER/REPO/PATH or example:segmenter.",
    ),
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A store made with -o.")]

Inputs = Annotated[
    list[str] | None,
    _flag(
        "Inputs",
        "FILE or NAME=FILE: .npz, .npy, an image, raw .bin or .raw, ONNX .pb or a folder of them, "
        "or Polygraphy's .json. Repeatable.",
        "--input",
        "-i",
        metavar="FILE",
    ),
]
Shapes = Annotated[
    list[str] | None,
    _flag("Inputs", "Set open dimensions, as x=1,3,224,224.", "--shape", metavar="NAME=DIMS"),
]
Fill = Annotated[
    Literal["ones", "random"],
    _flag("Inputs", "For inputs that are not given.", case_sensitive=False),
]
Seed = Annotated[int, _flag("Inputs", "For --fill random.", min=0, metavar="N")]
Sample = Annotated[
    str | None,
    _flag(
        "Inputs",
        "One sample of a dataset, read as batch reads it: a file, a URL or GROUP.zarr[ROW].",
        "--sample",
        metavar="SAMPLE",
    ),
]

Size = Annotated[
    str | None, _flag("Images", "Resize to this. Default: the model's own size.", metavar="HxW")
]
Scale = Annotated[
    str | None, _flag("Images", "Multiplies pixels first. Default: 1/255.", metavar="FACTOR")
]
Mean = Annotated[str | None, _flag("Images", "Subtracted next, by channel.", metavar="A,B,C")]
Std = Annotated[str | None, _flag("Images", "Divides last, by channel.", metavar="A,B,C")]
ChannelOrder = Annotated[
    str | None, _flag("Images", "What the model takes. Default: rgb.", metavar="rgb|bgr")
]

Target = Annotated[
    str, _flag("Emulation", "host, arm, opencl, ascend310 or ascend910b.", metavar="NAME")
]
PrecisionName = Annotated[
    Literal["fp32", "fp16", "bf16"] | None,
    _flag("Emulation", "What layers store. Default: the target's.", case_sensitive=False),
]
Overflow = Annotated[
    Literal["inf", "saturate"],
    _flag("Emulation", "What a value past the format's range becomes.", case_sensitive=False),
]
KeepFp32 = Annotated[
    list[str] | None,
    _flag("Emulation", "A layer that rounds nothing. Repeatable.", "--keep-fp32", metavar="LAYER"),
]
NoMemReuse = Annotated[
    bool, _flag("Emulation", "Give each tensor its own buffer.", "--no-mem-reuse")
]

Blocks = Annotated[
    int | None, _flag("Where it runs", "Split each tensor into up to N blocks.", metavar="N")
]
Threads = Annotated[
    int | None, _flag("Where it runs", "Threads, here or in each local worker.", metavar="N")
]
Workers = Annotated[
    int | None, _flag("Where it runs", "Start a local cluster of N processes.", metavar="N")
]
Dashboard = Annotated[
    bool, _flag("Where it runs", "Run on a cluster, and print its dashboard's URL.", "--dashboard")
]
DashboardAddress = Annotated[
    str | None,
    _flag("Where it runs", "Where the dashboard listens. Default: loopback.", metavar="HOST:PORT"),
]
KeepOpen = Annotated[
    bool, _flag("Where it runs", "Keep the dashboard open until Ctrl-C.", "--keep-open")
]
Scheduler = Annotated[
    str | None, _flag("Where it runs", "Run on an existing Dask cluster.", metavar="ADDRESS")
]
Preload = Annotated[
    str | None, _flag("Where it runs", "Warm every worker with this file.", metavar="FILE.json")
]
MemoryLimit = Annotated[
    str | None,
    _flag(
        "Where it runs",
        "Bound the plan's tensors, as 2GB. Default: this machine's memory.",
        metavar="SIZE",
    ),
]


def _load_plugins(modules: list[str] | None) -> list[str] | None:
    for module in modules or ():
        from tensortap.pipeline.dispatch.plugins import load_plugin

        load_plugin(module)
    return modules


# Its callback does the loading, so a command only has to declare it.
Plugins = Annotated[
    list[str] | None,
    _flag(
        "Inputs",
        "A module or .py file that registers operators. Repeatable.",
        "--plugin",
        metavar="MODULE",
        callback=_load_plugins,
    ),
]


def _not_a_file(store: str | None) -> str | None:
    if store is not None and store.lower().endswith(_FILE_SUFFIXES) and not Path(store).exists():
        raise UserError(
            f"-o makes a Zarr store, which is a folder, and {store} is named as a file. Give "
            "-o RUN.zarr. For a file, redirect the output, or run `tensortap report` on the store."
        )
    return store


Output = Annotated[
    str | None,
    _flag(
        "Results", "Store the run here.", "--output", "-o", metavar="RUN.zarr", callback=_not_a_file
    ),
]
Overwrite = Annotated[bool, _flag("Results", "Replace an existing store or file.", "--overwrite")]
Dump = Annotated[bool, _flag("Results", "Write every tensor to the store.", "--dump")]
DumpOnly = Annotated[
    list[str] | None,
    _flag("Results", "Write the tensors that match. Repeatable.", "--dump-only", metavar="GLOB"),
]
Format = Annotated[
    Literal["table", "lite", "csv"],
    _flag("Results", "lite is Paddle-Lite's own table.", "--format", case_sensitive=False),
]
Json = Annotated[bool, _flag("Results", "Print one JSON object.", "--json")]


def parse_shapes(arguments: Iterable[str] | None) -> dict[str, tuple[int, ...]]:
    """Takes commas or x between dimensions, and brackets, as other tools print them."""
    shapes = {}
    for argument in arguments or ():
        name, _, typed = argument.rpartition("=")
        lengths = typed.lower().strip("[](){} ,").replace("x", ",").split(",") if typed else []
        if not name or not all(length.strip().isdecimal() for length in lengths):
            raise UserError(f"--shape {argument!r} is not of the form NAME=1,3,224,224.")
        if name in shapes:
            raise UserError(f"--shape is given twice for {name!r}.")
        shapes[name] = tuple(map(int, lengths))
    return shapes
