"""The flags for images and for the dashboard, which `profile` and `batch` share."""

from typing import Annotated

from tensortap.workflows.cli.options import _flag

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

DashboardAddress = Annotated[
    str | None,
    _flag("Where it runs", "Where the dashboard listens. Default: loopback.", metavar="HOST:PORT"),
]
KeepOpen = Annotated[
    bool, _flag("Where it runs", "Keep the dashboard open until Ctrl-C.", "--keep-open")
]
