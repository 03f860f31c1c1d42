"""What a target says of its arithmetic. Each scheme is data, which this package carries out."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from tensortap.ops.conv.windows import Window


class Product(NamedTuple):
    """The sizes of a whole layer, by which a runtime picks its kernel.

    `inputs` are the channels of one group, or the terms of a matrix product, which has no `window`.
    `rows` are one sample's output pixels, or the rows of the first matrix.
    """

    inputs: int
    outputs: int
    rows: int
    groups: int = 1
    window: Window = ()

    @property
    def is_depthwise(self) -> bool:
        return self.inputs == 1 and self.groups > 1

    def is_square(self, taps: int, stride: int) -> bool:
        """Whether it is an ungrouped, undilated convolution of images, with such a window."""
        axes = [(axis.taps, axis.stride, axis.dilation) for axis in self.window]
        return self.groups == 1 and axes == [(taps, stride, 1)] * 2


class Chains(NamedTuple):
    """Products are added one by one with a fused multiply-add, and each total is rounded.

    A convolution goes through its taps for so many `channels` at a time, and 0 is all of them.
    Term k goes to chain k modulo `lanes`; the chains are joined by neighbours, after the upper half
    has been added to the lower if they are `folded`. With a `span`, so many terms are summed apart.
    """

    channels: int = 1
    bias_first: bool = True
    lanes: int = 1
    folded: bool = False
    span: int = 0


class Winograd(NamedTuple):
    """F(tile, taps), in one of the variants of `winograd.py`."""

    tile: int
    variant: Literal["plain", "balanced"] = "plain"


class Average(NamedTuple):
    """How a plane is averaged. Terms that lie `paired` apart are added first.

    The total is divided at the end, unless each term is `scaled` as it is added, or just before.
    """

    chains: Chains = Chains()
    scaled: Literal["fused", "before"] | None = None
    paired: int = 0


class Softmax(NamedTuple):
    """Differences and exponentials are rounded. With no `chains`, they are summed in float32.

    Rows of `estimated_from` values or more are multiplied by ARM's 8-bit estimate of a reciprocal.
    """

    chains: Chains | None = None
    estimated_from: int | None = None


HardSwish = Literal["scale first", "scale last", "fused gate"]


class Arithmetic(NamedTuple):
    """Of the layers that store fp16. Where a scheme is None, they compute in float32.

    `clamps` are the roles of the tensors that saturate when they are converted from float32.
    """

    name: str
    product: Callable[[Product], Chains | Winograd]
    average: Average | None = None
    softmax: Softmax | None = None
    hard_swish: HardSwish | None = None
    clamps: tuple[str, ...] = ()
