"""The kernel that `opt` picked for each op, and the device that they are all for."""

from collections.abc import Collection
from typing import NamedTuple, Self

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.paddle.program import Op
from tensortap.pipeline.ir.graph import Conversion

# Paddle-Lite's numbers, with the names that its profiler prints.
_TARGETS = {"1": "host", "2": "x86", "4": "arm", "5": "opencl", "6": "any"}
_PRECISIONS = {
    "1": "float",
    "2": "int8_t",
    "3": "int32_t",
    "4": "any",
    "5": "float16",
    "6": "bool",
    "7": "int64_t",
    "8": "int16_t",
    "9": "uint8_t",
    "10": "double",
}
_LAYOUTS = {"1": "NCHW", "2": "any", "4": "ImageDefault", "5": "ImageFolder"}
_RESULT_PLACES = {
    ("calib", "fp16_to_fp32"): "arm/float/NCHW",
    ("calib", "fp32_to_fp16"): "arm/float16/NCHW",
    ("io_copy", "device_to_host"): "host/float/NCHW",
    ("io_copy", "host_to_device"): "opencl/float/NCHW",
}


class Kernel(NamedTuple):
    """The alias tells an op's kernels apart. That of a conversion is `SOURCE_to_RESULT`."""

    op: str
    alias: str
    target: str
    precision: str
    layout: str

    @classmethod
    def of(cls, op: Op) -> Self:
        try:
            _, alias, target, precision, layout = op.attributes["__@kernel_type_attr@__"].split("/")
        except (AttributeError, KeyError, ValueError):
            raise UserError(f"It is damaged: a {op.type!r} op has no kernel.") from None
        if target not in _TARGETS or precision not in _PRECISIONS or layout not in _LAYOUTS:
            raise UserError(
                f"Its {op.type!r} op has a kernel for the place {target}/{precision}/{layout}. "
                "Only files for ARM, OpenCL and x86 can be run."
            )
        if _PRECISIONS[precision] == "int8_t" or op.attributes.get("enable_int8"):
            raise UserError(
                f"Its {op.type!r} op computes in int8, which is not emulated. Give the float "
                "model, or a file in which only the weights are quantized (`opt --quant_model`)."
            )
        name = op.type.removesuffix("_once")  # which converts a weight
        return cls(name, alias, _TARGETS[target], _PRECISIONS[precision], _LAYOUTS[layout])

    @property
    def place(self) -> str:
        return f"{self.target}/{self.precision}/{self.layout}"

    @property
    def result_place(self) -> str | None:
        """Only of a conversion that keeps its tensor's values, or rounds them to fp16."""
        return self.place if self.op == "layout" else _RESULT_PLACES.get((self.op, self.alias))

    @property
    def repacking(self) -> Conversion | None:
        if self.op != "layout":
            return None
        images = (name for name in ("ImageDefault", "ImageFolder") if name != self.layout)
        source = self.alias.partition("_to_")[0]
        return Conversion(source if source in _LAYOUTS.values() else next(images), self.layout)


def target_and_precision(kernels: Collection[Kernel]) -> tuple[str, str]:
    """OpenCL runs in fp16 by default, whatever its kernels' labels say."""
    targets = {kernel.target for kernel in kernels}
    if "opencl" in targets:
        return "opencl", "fp16"
    half = any(kernel.precision == "float16" for kernel in kernels)
    return "host" if "x86" in targets else "arm", "fp16" if half else "fp32"
