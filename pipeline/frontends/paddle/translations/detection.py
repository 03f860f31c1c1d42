"""A detector's head: anchors, decoding, regions and suppression."""

import math

import numpy as np

from tensortap.ops.kernels.sequence import DOMAIN
from tensortap.pipeline.frontends.paddle.builder import Builder, Result, translates


def _part(op: Builder, x: str, axis: int, start: int, stop: int = 1 << 62) -> str:
    return op.emit("Slice", x, [start], [stop], [axis])


def _cells(op: Builder, x: str) -> tuple[str, str]:
    """The column and row of each cell of a feature map, as {height, width, 1, 2}; and its size."""
    shape = op.emit("Shape", x, start=2)
    counts = (op.emit("Gather", shape, op.constant(at, np.int64)) for at in (0, 1))
    rows, columns = (
        op.emit("Range", op.constant(0, np.int64), n, op.constant(1, np.int64)) for n in counts
    )
    whole = op.join(shape, [1, 1])
    pair = (
        op.emit("Expand", op.emit("Reshape", at, form), whole)
        for at, form in ((columns, [-1, 1, 1]), (rows, [-1, 1, 1, 1]))
    )
    return op.cast(op.emit("Concat", *pair, axis=3), np.float32), _width_first(op, shape)


def _width_first(op: Builder, sizes: str) -> str:
    return op.cast(op.emit("Gather", sizes, [1, 0], axis=-1), np.float32)


def _floats(op: Builder, values: object) -> str:
    return op.constant(np.asarray(values), np.float32)


def _corners(op: Builder, centres: str, sizes: str) -> tuple[str, str]:
    halves = op.emit("Mul", sizes, _floats(op, 0.5))
    return op.emit("Sub", centres, halves), op.emit("Add", centres, halves)


@translates("yolo_box")
def _yolo_box(op: Builder) -> Result:
    anchors, classes = np.reshape(op.integers("anchors"), (-1, 2)), op.integer("class_num")
    x, count, stretch = op.input(), len(anchors), op.number("scale_x_y", default=1)
    cells, grid = _cells(op, x)
    is_aware = op.flag("iou_aware")
    fields = op.emit(
        "Reshape", _part(op, x, 1, count) if is_aware else x, [0, count, 5 + classes, -1]
    )
    fields = op.emit("Transpose", fields, perm=[0, 1, 3, 2])
    shifts = op.emit("Mul", op.emit("Sigmoid", _part(op, fields, 3, 0, 2)), _floats(op, stretch))
    origins = op.emit("Add", op.emit("Reshape", cells, [-1, 2]), _floats(op, (1 - stretch) / 2))
    image = op.emit("Reshape", _width_first(op, op.input("ImgSize")), [-1, 1, 1, 2])
    cell = op.emit("Div", image, grid)
    units = op.emit("Mul", _floats(op, anchors[:, None] / op.integer("downsample_ratio")), cell)
    sizes = op.emit("Mul", op.emit("Exp", _part(op, fields, 3, 2, 4)), units)
    low, high = _corners(op, op.emit("Mul", op.emit("Add", shifts, origins), cell), sizes)
    if op.flag("clip_bbox", True):
        low, high = (
            op.emit("Relu", low),
            op.emit("Min", high, op.emit("Sub", image, _floats(op, 1))),
        )
    sureness = op.emit("Sigmoid", _part(op, fields, 3, 4, 5))
    if is_aware:
        share, fits = (
            op.number("iou_aware_factor"),
            op.emit("Reshape", _part(op, x, 1, 0, count), [0, 0, -1, 1]),
        )
        fits = op.emit("Pow", op.emit("Sigmoid", fits), _floats(op, share))
        sureness = op.emit("Mul", op.emit("Pow", sureness, _floats(op, 1 - share)), fits)
    is_unsure = op.emit("Less", sureness, _floats(op, op.number("conf_thresh")))
    scores = op.emit("Mul", op.emit("Sigmoid", _part(op, fields, 3, 5)), sureness)
    results = {"Boxes": (op.emit("Concat", low, high, axis=3), 4), "Scores": (scores, classes)}
    return {
        slot: op.emit(
            "Reshape", op.emit("Where", is_unsure, _floats(op, 0), values), [0, -1, width]
        )
        for slot, (values, width) in results.items()
    }


@translates("prior_box")
def _prior_box(op: Builder) -> Result:
    ratios = [1.0]
    for ratio in op.value("aspect_ratios", default=()):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if op.flag("flip") else [ratio]
    sizes, largest = list[tuple[float, float]](), op.value("max_sizes", default=())
    for at, least in enumerate(op.value("min_sizes")):
        square, *oblong = [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios]
        large = [(side := math.sqrt(least * largest[at]), side)] if largest else []
        sizes += [
            square,
            *(large + oblong if op.flag("min_max_aspect_ratios_order") else oblong + large),
        ]
    cells, grid = _cells(op, op.input("Input"))
    image = _width_first(op, op.emit("Shape", op.input("Image"), start=2))
    steps = [op.number(f"step_{side}", default=0) for side in "wh"]
    step = _floats(op, steps) if all(steps) else op.emit("Div", image, grid)
    centres = op.emit(
        "Mul", op.emit("Add", cells, _floats(op, op.number("offset", default=0.5))), step
    )
    corners = (op.emit("Div", end, image) for end in _corners(op, centres, _floats(op, sizes)))
    boxes = op.emit("Concat", *corners, axis=3)
    if op.flag("clip"):
        boxes = op.emit("Clip", boxes, _floats(op, 0), _floats(op, 1))
    variances = op.emit("Expand", _floats(op, op.value("variances")), op.emit("Shape", boxes))
    return {"Boxes": boxes, "Variances": variances}


@translates("box_coder")
def _box_coder(op: Builder) -> Result:
    is_decoding = op.choice(
        "code_type", {"decode_center_size": True, "encode_center_size": False}, "encode_center_size"
    )
    pixel, targets = _floats(op, not op.flag("box_normalized", True)), op.input("TargetBox")
    op.keep_lod("TargetBox" if is_decoding else "PriorBox")

    def aligned(x: str) -> str:
        return op.emit("Unsqueeze", x, [1]) if is_decoding and op.integer("axis", default=0) else x

    def halves(x: str) -> tuple[str, str]:
        return _part(op, x, -1, 0, 2), _part(op, x, -1, 2)

    low, high = halves(aligned(op.input("PriorBox")))
    size = op.emit("Add", op.emit("Sub", high, low), pixel)
    centre = op.emit("Add", low, op.emit("Mul", size, _floats(op, 0.5)))
    spread = op.optional("PriorBoxVar") and aligned(op.input("PriorBoxVar"))
    spread = spread or _floats(op, op.value("variance", default=()) or 1)
    if is_decoding:
        targets = targets if op.rank("TargetBox") == 3 else op.emit("Unsqueeze", targets, [1])
        shifts, growth = halves(op.emit("Mul", targets, spread))
        middle = op.emit("Add", op.emit("Mul", shifts, size), centre)
        low, high = _corners(op, middle, op.emit("Mul", op.emit("Exp", growth), size))
        return {"OutputBox": op.emit("Concat", low, op.emit("Sub", high, pixel), axis=-1)}
    low, high = halves(op.emit("Unsqueeze", targets, [1]))
    middle = op.emit("Mul", op.emit("Add", low, high), _floats(op, 0.5))
    growth = op.emit("Div", op.emit("Add", op.emit("Sub", high, low), pixel), size)
    parts = (
        op.emit("Div", op.emit("Sub", middle, centre), size),
        op.emit("Log", op.emit("Abs", growth)),
    )
    return {"OutputBox": op.emit("Div", op.emit("Concat", *parts, axis=-1), spread)}


def _offsets(op: Builder, slot: str) -> str:
    """Of each image's regions, from their counts or else from the LoD of `slot`."""
    if op.optional("RoisNum"):
        ends = op.emit("CumSum", op.cast(op.input("RoisNum"), np.int64), op.constant(0, np.int64))
        return op.emit("Concat", [0], ends, axis=0)
    if not op.lod(slot):
        raise ValueError(f"it has no RoisNum, and its input {op.input(slot)!r} has no LoD")
    return op.lod(slot)[-1]


@translates("multiclass_nms", "multiclass_nms2", "multiclass_nms3", "matrix_nms")
def _suppression(op: Builder) -> Result:
    how: dict[str, float | None] = {"pixel": int(not op.flag("normalized", True))}
    if is_matrix := op.kind == "matrix_nms":
        sigma = op.number("gaussian_sigma", default=2) if op.flag("use_gaussian") else None
        how |= {"limit": op.number("post_threshold", default=0), "sigma": sigma}
    else:
        how |= {
            "limit": op.number("nms_threshold", default=0.3),
            "eta": op.number("nms_eta", default=1),
        }
    rows, places, counts, offsets = op.emit_several(
        4,
        "Detections",
        *(
            op.input("BBoxes"),
            op.input("Scores"),
            _offsets(op, "BBoxes") if op.rank("Scores") == 2 else "",
        ),
        domain=DOMAIN,
        background=op.integer("background_label", default=0),
        keep_top=op.integer("keep_top_k"),
        least=op.number("score_threshold"),
        suppression=how,
        top=op.integer("nms_top_k"),
        marks_none=op.kind == "multiclass_nms",
    )
    op.output_lod = (offsets,)
    return {"Out": rows, "Index": places, "RoisNum" if is_matrix else "NmsRoisNum": counts}


@translates("roi_align")
def _roi_align(op: Builder) -> str:
    regions, one = op.input("ROIs"), op.constant(1, np.int64)
    count = op.emit("Squeeze", op.emit("Shape", regions, end=1))
    rows = op.emit("Unsqueeze", op.emit("Range", op.constant(0, np.int64), count, one), [1])
    passed = op.emit("GreaterOrEqual", rows, _part(op, _offsets(op, "ROIs"), 0, 1))
    return op.emit(
        "RoiAlign",
        *(op.input(), regions, op.emit("ReduceSum", op.cast(passed, np.int64), [1], keepdims=0)),
        coordinate_transformation_mode="half_pixel" if op.flag("aligned") else "output_half_pixel",
        output_height=op.integer("pooled_height"),
        output_width=op.integer("pooled_width"),
        sampling_ratio=max(op.integer("sampling_ratio", default=-1), 0),
        spatial_scale=op.number("spatial_scale", default=1),
    )


@translates("deformable_conv", "deformable_conv_v1")
def _deformable_conv(op: Builder) -> str:
    return op.emit(
        "DeformConv",
        *(op.input("Input"), op.input("Filter"), op.input("Offset"), "", op.optional("Mask")),
        dilations=op.integers("dilations"),
        group=op.integer("groups", default=1),
        offset_group=op.integer("deformable_groups", default=1),
        pads=op.integers("paddings") * 2,
        strides=op.integers("strides"),
    )
