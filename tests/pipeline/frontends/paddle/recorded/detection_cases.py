"""Cases of detectors' heads, and of the ops that their exports bring along."""

from functools import partial

import numpy as np
import paddle as p
from op_cases import op
from paddle.vision import ops

IS_2 = p.__version__.startswith("2")


def boxes(x, *shape, size=1.0, lod=()):
    random = np.random.default_rng(shape)
    low, sides = random.random((*shape, 2)) * 0.5, 0.2 + random.random((*shape, 2)) * 0.3
    return x.of(np.concatenate([low, low + sides], -1) * size, lod, np.float32)


def yolo(x, aware=False, **options):
    sizes = x.of([[64, 48], [30, 90]], dtype=np.int32)
    head = x(2, 16 + 2 * aware, 3, 4)
    return ops.yolo_box(head, sizes, [10, 13, 30, 24], 3, 0.3, 8, iou_aware=aware, **options)


def priors(x, **options):
    feature, image = x(1, 1, 2, 3), x(1, 3, 16, 30)
    return [
        y + feature.sum() * 0 + image.sum() * 0
        for y in ops.prior_box(feature, image, [4.0, 9.0], **options)
    ]


def coder(x, shape, variance, **options):
    known, targets = boxes(x, 3, size=20), boxes(x, *shape)
    return ops.box_coder(known, variance or x(3, 4, low=0.1, high=1), targets, **options)


def suppression(x, kind="multiclass_nms3", size=1.0, regions=False, **changed):
    settings = {"score_threshold": 0.2, "nms_top_k": 12, "keep_top_k": 9, "nms_threshold": 0.4}
    settings |= {"normalized": size == 1, "nms_eta": 1.0, "background_label": -1} | changed
    if regions:
        inputs = {"BBoxes": boxes(x, 14, 3), "Scores": x(14, 3, low=0, high=1)}
        inputs["RoisNum"] = x.of([9, 5], dtype=np.int32)
    else:
        inputs = {"BBoxes": boxes(x, 2, 20, size=size), "Scores": x(2, 3, 20, low=0, high=1)}
    if not IS_2:
        names = ("score_threshold", "nms_top_k", "keep_top_k", "nms_threshold", "normalized")
        values = (settings[name] for name in (*names, "nms_eta", "background_label"))
        return p._C_ops.multiclass_nms3(*map(inputs.get, ("BBoxes", "Scores", "RoisNum")), *values)
    slots = {"multiclass_nms": "Out", "multiclass_nms2": "Out Index"}.get(
        kind, "Out Index NmsRoisNum"
    )
    return op(kind, inputs, slots, every=True, **settings)


def matrix(x, least=0.2, size=1.0, **options):
    inputs = boxes(x, 2, 20, size=size), x(2, 3, 20, low=0, high=1)
    return ops.matrix_nms(
        *inputs, least, 0.25, 12, 9, normalized=size == 1, return_index=True, **options
    )


def regions(x, **options):
    inputs = x(2, 2, 8, 9), boxes(x, 5, size=16), x.of([2, 3], dtype=np.int32)
    return ops.roi_align(*inputs, (2, 3), spatial_scale=0.5, **options)


def deformed(x, masked, parts=1, **options):
    image, shifts = x(2, 4, 5, 7), x(2, 18 * parts, 3, 4, low=-2, high=2)
    filters = x.weight(6, 4 // options.get("groups", 1), 3, 3)
    mask = x(2, 9 * parts, 3, 4, low=0, high=1) if masked else None
    return ops.deform_conv2d(
        image, shifts, filters, None, 2, 1, deformable_groups=parts, mask=mask, **options
    )


def assigned(x, index, value):
    return p.static.setitem(x(3, 4, 5) * 2, index, x(*value) if isinstance(value, tuple) else value)


CASES = {
    "yolo_box": partial(yolo, scale_x_y=1.05),
    "yolo_box_aware": partial(yolo, aware=True, clip_bbox=False, iou_aware_factor=0.4),
    "prior_box": partial(
        priors, max_sizes=[8.0, 12.0], aspect_ratios=[2.0, 3.0], flip=True, clip=True
    ),
    "prior_box_ordered": partial(
        priors,
        max_sizes=[8.0, 12.0],
        aspect_ratios=[2.0],
        steps=[5.0, 7.0],
        offset=0.2,
        min_max_aspect_ratios_order=True,
    ),
    "prior_box_plain": priors,
    "box_encode": partial(coder, shape=(2,), variance=None, box_normalized=False),
    "box_decode": partial(
        coder, shape=(2, 3), variance=[0.1, 0.1, 0.2, 0.2], code_type="decode_center_size"
    ),
    "box_decode_rows": partial(
        coder,
        shape=(3, 2),
        variance=None,
        code_type="decode_center_size",
        axis=1,
        box_normalized=False,
    ),
    "nms": suppression,
    "nms_pixels": partial(suppression, size=6.0, background_label=1, keep_top_k=-1, nms_top_k=-1),
    "nms_adaptive": partial(suppression, nms_threshold=0.7, nms_eta=0.8, keep_top_k=40),
    "nms_regions": partial(suppression, regions=True),
    "nms_nothing": partial(suppression, score_threshold=2.0),
    "matrix_nms": matrix,
    "matrix_nms_gaussian": partial(matrix, size=6.0, use_gaussian=True, background_label=-1),
    "matrix_nms_nothing": partial(matrix, least=2.0),
    "roi_align": regions,
    "roi_align_shifted": partial(regions, aligned=False, sampling_ratio=2),
    "deformable_conv": partial(deformed, masked=True, parts=2, groups=2),
    "deformable_conv_v1": partial(deformed, masked=False),
    "set_value": partial(assigned, index=np.s_[:, 1:3], value=1.5),
    "set_value_tensor": partial(assigned, index=np.s_[:, 2, ::2], value=(3, 1)),
    "set_value_back": partial(assigned, index=np.s_[1, None, ::-2], value=(1, 2, 5)),
    "print": lambda x: p.static.Print(x(2, 3)) * 2,
}
for kind in ("multiclass_nms", "multiclass_nms2") * IS_2:
    CASES[kind] = partial(suppression, kind=kind)
    CASES[f"{kind}_nothing"] = partial(suppression, kind=kind, score_threshold=2.0)
