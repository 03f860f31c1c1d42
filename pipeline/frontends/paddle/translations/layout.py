"""Channels-last ops, which run between two transposes since the primitives take channels first."""

from tensortap.pipeline.frontends.paddle.builder import Builder


def is_channels_last(op: Builder) -> bool:
    layout = op.value("data_format" if op.has("data_format") else "data_layout", default="NCHW")
    return layout in ("NHWC", "NDHWC", "NLC", "NWC")


def channels_first(op: Builder, slot: str = "X") -> str:
    x, rank = op.input(slot), op.rank(slot)
    if rank > 2 and is_channels_last(op):
        return op.emit("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])
    return x


def in_own_layout(op: Builder, result: str, slot: str = "X") -> str:
    if (rank := op.rank(slot)) > 2 and is_channels_last(op):
        return op.emit("Transpose", result, perm=[0, *range(2, rank), 1])
    return result
