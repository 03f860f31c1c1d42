"""The groups of options. A field here is a flag, a Python keyword and a key of a jobs file."""

import operator
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from tensortap.pipeline.errors import UserError
from tensortap.workflows.options import checks
from tensortap.workflows.options.declaration import Group, option

if TYPE_CHECKING:
    from distributed import Client

_image, _input = partial(option, "Images"), partial(option, "Inputs")
_emulation, _placement = partial(option, "Emulation"), partial(option, "Where it runs")
_quantizing = partial(option, "Quantization")
_result, _verdict = partial(option, "Results"), partial(option, "Verdict")


class Preprocessing(Group):
    """An image's value is (pixel * scale - mean) / std. `size` is the height and the width."""

    size: tuple[int, int] | None = _image(
        None, checks.image_size, "Resize to this. Default: the model's own size.", "HxW"
    )
    scale: float = _image(
        1 / 255, checks.factor, "Multiplies pixels first. Default: 1/255.", "FACTOR"
    )
    mean: tuple[float, ...] = _image(
        (0.0,), checks.numbers, "Subtracted next, by channel.", "A,B,C"
    )
    std: tuple[float, ...] = _image(
        (1.0,), checks.positive_numbers, "Divides last, by channel.", "A,B,C"
    )
    channel_order: str = _image(
        "rgb", checks.one_of("rgb", "bgr"), "What the model takes.", "rgb|bgr"
    )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        images = super().of(given)
        if given.get("scale") is None and images._needs_scale():
            raise UserError(
                "--mean or --std is above 1, but pixels are scaled to 0..1 first. "
                "Add --scale 1 if they are for pixels of 0..255, or else --scale 1/255."
            )
        return images

    def changed(self) -> dict[str, Any]:
        return super().changed() | ({"scale": self.scale} if self._needs_scale() else {})

    def _needs_scale(self) -> bool:
        return max(*self.mean, *self.std) > 1


class Filling(Group):
    """What stands in for an input that is not given."""

    shapes: Mapping[str, tuple[int, ...]] | None = _input(
        None,
        checks.shapes,
        "Set open dimensions, as x=1,3,224,224.",
        "NAME=DIMS",
        flags=("--shape",),
        repeatable=True,
        parse=checks.parse_shapes,
    )
    dims: Mapping[str, int] | None = _input(
        None,
        checks.dimensions,
        "Set a symbolic dimension in every input, as sequence_length=16.",
        "NAME=SIZE",
        flags=("--dim",),
        repeatable=True,
        parse=checks.parse_dimensions,
    )
    fill: str = _input(
        "ones", checks.one_of("ones", "random"), "For inputs that are not given.", "ones|random"
    )
    seed: int = _input(0, checks.at_least(0), "For --fill random.", "N")


class Inputs(Preprocessing, Filling):
    """Those of one run. A batch has its dataset for `inputs` and `sample`."""

    inputs: Any = _input(
        None,
        checks.anything,
        "FILE or NAME=FILE: .npz, .npy, an image, raw .bin or .raw, ONNX .pb or a folder of them, "
        "or Polygraphy's .json.",
        "FILE",
        flags=("--input", "-i"),
        repeatable=True,
    )
    sample: str | None = _input(
        None,
        checks.text,
        "One sample of a dataset, read as batch reads it: a file, a URL or GROUP.zarr[ROW].",
        "SAMPLE",
    )


class SampleOrDataset(Inputs):
    dataset: str | None = _input(
        None, checks.text, "Judge every sample of a dataset, as batch takes it.", "DATASET"
    )


class Metrics(Group):
    metrics: tuple[str, ...] = _verdict(
        (),
        checks.names,
        "Judge by snr, cosine, top1, iou, ctc, kl, boxes, exact or a plugin's metric.",
        "[OUTPUT=]NAME[@N][:LIMIT]",
        flags=("--metric",),
        repeatable=True,
    )
    min_snr: float = _verdict(
        20.0,
        checks.finite,
        "The limit of the SNR. Default: 20, or in compare the precision's.",
        "DB",
    )


class Judging(Metrics):
    reference: str | None = _verdict(
        None, checks.text, "The float model that a converted one is judged against.", "MODEL"
    )


class Searching(Group):
    time_limit: float | None = _verdict(
        None, checks.seconds, "Stop the search, and give the best fix so far.", "SECONDS"
    )


class Plugins(Group):
    plugins: tuple[str, ...] = _emulation(
        (),
        checks.names,
        "A module or .py file that registers operators or metrics.",
        "MODULE",
        flags=("--plugin",),
        repeatable=True,
    )


class Deployment(Plugins):
    """The pipeline knows the targets, formats and layers, and refuses a wrong name."""

    target: str = _emulation(
        "host",
        checks.word,
        "host, arm, opencl, mnn, ncnn, ort-arm, ascend310 or ascend910b.",
        "NAME",
    )
    scheme: str | None = _emulation(
        None,
        checks.word,
        "For int8: operands, onnxruntime, tensorrt, tflite, paddle-lite or ascend. "
        "Default: the target's.",
        "NAME",
    )
    keep_fp32: tuple[str, ...] = _emulation(
        (),
        checks.names,
        "Layers that round nothing: a name, a glob, op:TYPE or @FILE.",
        "LAYER",
        repeatable=True,
    )
    until: tuple[str, ...] = _emulation(
        (), checks.names, "Run only what this tensor needs.", "TENSOR", repeatable=True
    )
    skip_unsupported: bool = _emulation(
        False, checks.switch, "Run all that does not depend on an unknown operator."
    )


class Emulation(Deployment):
    precision: str | None = _emulation(
        None, checks.word, "What layers store. Default: the target's.", "fp32|fp16|bf16|int8"
    )
    calibration: str | None = _emulation(
        None,
        checks.text,
        "For int8: a dataset, or what quantize --store has kept.",
        "DATASET|RUN.zarr",
    )
    overflow: str = _emulation(
        "inf", checks.word, "What a value past the format's range becomes.", "inf|saturate"
    )
    arithmetic: str = _emulation(
        "target",
        checks.one_of("target", "fp32"),
        "Sum as the target's kernels do, or round only what is stored.",
        "target|fp32",
    )
    aipp: bool = _emulation(False, checks.switch, "On Ascend, images come in through AIPP.")
    mem_reuse: bool = _emulation(
        True,
        checks.switch,
        "Give each tensor its own buffer.",
        flags=("--no-mem-reuse",),
        parse=operator.not_,
    )

    def __post_init__(self) -> None:
        if self.precision == "int8" and self.calibration is None:
            raise UserError(
                "--precision int8 needs the tensors' ranges. Add --calibration DATASET."
            )
        if self.precision != "int8" and self.calibration is not None:
            raise UserError("--calibration is for int8. Add --precision int8.")


class Splitting(Group):
    """How a job's tensors are cut. Each job of a batch has its own."""

    blocks: int | None = _placement(
        None, checks.block_count, "Split each tensor into up to N blocks.", "N"
    )
    memory_limit: int | None = _placement(
        None,
        checks.byte_count,
        "Bound the plan's tensors, as 2GB. Default: this machine's memory.",
        "SIZE",
    )


class RunOptions(Splitting, Emulation, Preprocessing, Filling):
    """All that decides how a sample of a dataset is run."""


class JobOptions(Judging, RunOptions):
    """All that each job of a batch may set for itself."""


class Placement(Group):
    threads: int | None = _placement(
        None, checks.at_least(1), "Threads, here or in each local worker.", "N"
    )
    workers: int | None = _placement(
        None, checks.at_least(1), "Start a local cluster of N processes.", "N"
    )
    dashboard: bool = _placement(
        False, checks.switch, "Run on a cluster, and print its dashboard's URL."
    )
    dashboard_address: str | None = _placement(
        None, checks.text, "Where the dashboard listens. Default: loopback.", "HOST:PORT"
    )
    scheduler: str | None = _placement(
        None, checks.text, "Run on an existing Dask cluster.", "ADDRESS"
    )
    client: "Client | None" = _placement(None, checks.anything)
    preload: str | None = _placement(
        None, checks.text, "Warm every worker with this file.", "FILE.json"
    )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """`dashboard` may itself be the address."""
        if isinstance(address := given.get("dashboard"), str):
            given = {"dashboard_address": address, **given, "dashboard": bool(address)}
        return super().of(given)

    def __post_init__(self) -> None:
        both = self.scheduler is not None and self.client is not None
        if self.existing and (self.workers or self.threads or both):
            raise UserError(
                "An existing cluster has its own workers and threads. "
                "Give --scheduler (or a client) alone, without --workers or --threads."
            )
        if self.existing and self.dashboard_address:
            raise UserError(
                "An existing cluster has its own dashboard. Leave out --dashboard-address."
            )

    @property
    def existing(self) -> bool:
        """Whether the cluster is the user's own."""
        return self.scheduler is not None or self.client is not None

    @property
    def shows_dashboard(self) -> bool:
        return self.dashboard or bool(self.dashboard_address)


class BatchPlacement(Placement):
    detach: bool = _placement(
        False, checks.switch, "With --scheduler: leave the run to the cluster, and return."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.detach and not self.existing:
            raise UserError("--detach needs --scheduler: a local cluster ends with this command.")


class Output(Group):
    output: str | None = _result(
        None,
        checks.text,
        "Store the run here.",
        "RUN.zarr",
        flags=("--output", "-o"),
        parse=checks.parse_store,
    )
    overwrite: bool = _result(False, checks.switch, "Replace an existing store or file.")


class Rewriting(Group):
    max_extra_work: float = _result(
        0.1, checks.growth, "The work that --fix may add, as a share. Default: 0.1.", "SHARE"
    )


class Quantizing(Group):
    min_int8: float = _quantizing(
        0.9,
        checks.share,
        "The least share of the multiply-accumulates to quantize. Default: 0.9.",
        "SHARE",
    )
    weights: str | None = _quantizing(
        None, checks.one_of("int8", "int4"), "Quantize the weights alone, in blocks.", "int8|int4"
    )
    store: str | None = _result(
        None,
        checks.text,
        "Keep the calibration and the result here.",
        "RUN.zarr",
        parse=checks.parse_store,
    )
    overwrite: bool = _result(False, checks.switch, "Replace an existing store or file.")


class ProfileOutput(Output):
    """With `dump` left as None, the environment decides."""

    dump: bool | None = _result(None, checks.switch, "Write every tensor to the store.")
    dump_only: tuple[str, ...] = _result(
        (), checks.names, "Write the tensors that match.", "GLOB", repeatable=True
    )
