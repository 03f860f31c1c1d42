"""Padding, gathers, selection and resizing: against ONNX Runtime, and blocked against whole."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

from tests.support.models import ints, normal
from tests.support.oracles import check_op

X = normal(2, 6, 5, 4)


def floats(*values):
    return np.array(values, np.float32)


def indices_below(length, *shape):
    return np.random.default_rng(0).integers(-length, length, shape)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    check_op("Pad", X, ints(0, 0, 1, 2, 0, 0, 3, 0), mode=mode, opset=19, splits=True)
    check_op("Pad", X, ints(1, 0, 2, 1), np.float32(7), ints(-1, 1), mode=mode, opset=19)


def test_pad_crops_and_takes_attributes():
    check_op("Pad", X, ints(0, 0, -1, 2, 0, 0, 1, -3), splits=True)
    check_op("Pad", X, pads=[0, 0, 1, 1, 0, 0, 1, 1], value=1.5, opset=10, splits=True)


def test_tile():
    check_op("Tile", X, ints(1, 1, 2, 3), splits=True)
    check_op("Tile", X, ints(2, 1, 1, 1), splits=False)
    check_op("Tile", X[:1], ints(5, 1, 1, 2), splits=True)
    check_op("Tile", X, ints(1, 0, 1, 2))


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("k", [None, -2, 1, 9])
def test_trilu(upper, k):
    check_op("Trilu", normal(2, 5), k and np.array(k), upper=upper, splits=True)
    check_op("Trilu", X, k and np.array(k), upper=upper, splits=True)


def test_pixel_shuffles():
    for mode in ("DCR", "CRD"):
        check_op("DepthToSpace", normal(2, 12, 3, 5), blocksize=2, mode=mode, splits=True)
    check_op("SpaceToDepth", normal(2, 3, 6, 9), blocksize=3, splits=True)


def test_creation():
    check_op("ConstantOfShape", ints(2, 3), value=numpy_helper.from_array(ints(7)))
    check_op("ConstantOfShape", ints())
    check_op("Range", np.array(10), np.array(3), np.array(-3))
    check_op("Range", np.array(1), np.array(0), np.array(1))
    check_op("Range", np.array(0.5, np.float32), np.float32(3), np.float32(0.25))
    for axis in (0, 1, -1):
        hot = indices_below(7, 4, 3), np.array(5), floats(-1, 2)
        check_op("OneHot", *hot, axis=axis, splits=axis != 0)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_elements(axis):
    check_op("GatherElements", X, indices_below(X.shape[axis], 2, 4, 3, 4), axis=axis, splits=True)


@pytest.mark.parametrize(("batch_dims", "shape"), [(0, (3, 4, 2)), (0, (4,)), (1, (2, 3, 2))])
def test_gather_nd(batch_dims, shape):
    check_op("GatherND", X, indices_below(2, *shape), batch_dims=batch_dims, splits=len(shape) > 1)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters(reduction):
    for axis in (0, 2):
        updates = indices_below(2, 2, 3, 5, 2), normal(2, 3, 5, 2)
        check_op("ScatterElements", X, *updates, axis=axis, reduction=reduction, splits=axis != 0)
    rows = ints(0, 1, 1, -1, 0, 3).reshape(3, 2)
    check_op("ScatterND", X, rows, normal(3, 5, 4), reduction=reduction)


@given(st.integers(-3, 2), st.integers(1, 5), st.integers(0, 1), st.sampled_from([1, 1000]))
def test_top_k_keeps_the_first_of_equal_values(axis, k, largest, spread):
    values = (normal(5, 6, 9) * spread).round()
    for x in (values, values.astype(np.int64)):
        check_op("TopK", x, ints(k), axis=axis, largest=largest, outputs=2, blocks=[7])


def test_selection_by_a_condition():
    check_op("TopK", X, k=2, outputs=2, opset=9, splits=True)
    check_op("NonZero", X > 1)
    check_op("Compress", X, np.array([False, True, True]), axis=1)
    check_op("Compress", X, X.ravel() > 0)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limits", [(ints(9), floats(0.1), floats(0.2)), (ints(99), floats(0.4))])
def test_non_max_suppression(centred, limits):
    boxes, scores = np.abs(normal(2, 60, 4)), normal(2, 3, 60)
    check_op("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred)


@pytest.mark.parametrize("transform", ["half_pixel", "half_pixel_symmetric", "asymmetric"])
@pytest.mark.parametrize(
    "mode",
    [
        {"mode": "linear"},
        {"mode": "cubic"},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    ],
)
def test_resize_filters(transform, mode):
    options = {"coordinate_transformation_mode": transform, "opset": 19, "splits": True, **mode}
    check_op("Resize", X, None, floats(1, 1, 0.7, 1.6), **options)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_resize_with_antialiasing(mode, exclude_outside):
    options = {"mode": mode, "antialias": 1, "exclude_outside": exclude_outside, "splits": True}
    check_op("Resize", normal(1, 3, 17, 12), None, None, ints(1, 3, 5, 7), **options)


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_resize_chosen_axes(policy):
    options = {"axes": [3, 2], "keep_aspect_ratio_policy": policy, "mode": "linear"}
    check_op("Resize", X, None, None, ints(8, 15), splits=True, **options)


def test_resize_scales_a_length_in_float32():
    x, scales = normal(1, 2, 3, 6), floats(1, 1, 7 / 3, 10 / 6)
    check_op("Resize", x, None, scales, splits=True)
    check_op("Resize", x, None, scales[:1:-1].copy(), axes=[3, 2], opset=19)


def test_resize_a_crop():
    roi = floats(0, 0, 0.3, -0.2, 1, 1, 1.4, 0.9)
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    check_op("Resize", X, roi, None, ints(2, 6, 7, 6), mode="linear", splits=True, **options)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_old_opsets(mode):
    check_op("Upsample", X, scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7, splits=True)
    check_op("Upsample", X, floats(1, 1, 3, 2), mode=mode, opset=9, splits=True)
    check_op("Resize", X, floats(1, 1, 0.6, 2.5), mode=mode, opset=10, splits=True)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding, align_corners):
    options = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    check_op("GridSample", X, normal(2, 7, 3, 2), opset=20, splits=True, **options)


def test_grid_sample_of_a_volume():
    check_op("GridSample", normal(1, 2, 3, 4, 5), normal(1, 2, 3, 4, 3), opset=20, splits=True)


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(ratio, opset):
    rois = floats(1, 2, 17, 13, -6, -5, 9, 30, 4, 4, 4.5, 4).reshape(3, 4)
    options = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio, "spatial_scale": 0.5}
    check_op(
        "RoiAlign", normal(2, 4, 9, 11), rois, ints(1, 0, 1), opset=opset, splits=True, **options
    )
