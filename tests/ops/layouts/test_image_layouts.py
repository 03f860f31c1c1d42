import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortap.ops.layouts.convert import convert
from tensortap.ops.layouts.image import IMAGE_DEFAULT, IMAGE_FOLDER
from tensortap.ops.layouts.registry import LAYOUTS
from tensortap.ops.tensors import TensorType

SHAPES = st.lists(st.integers(0, 9), max_size=4).map(tuple)
DTYPES = st.sampled_from([np.float16, np.float32])


def counting(shape, dtype=np.float32):
    return (np.arange(math.prod(shape)) % 2000 + 1).astype(dtype).reshape(shape)


@given(SHAPES, DTYPES)
def test_each_element_is_at_its_pixel_and_spare_lanes_are_zero(shape, dtype):
    x = counting(shape, dtype)
    samples, channels, height, width = padded = (1,) * (4 - x.ndim) + shape
    expected = np.zeros((samples * height, width * math.ceil(channels / 4), 4), dtype)
    n, c, h, w = np.indices(padded)
    expected[n * height + h, c // 4 * width + w, c % 4] = x.reshape(padded)
    np.testing.assert_array_equal(IMAGE_DEFAULT.pack(x), expected, strict=True)


@given(st.sampled_from([IMAGE_DEFAULT, IMAGE_FOLDER]), SHAPES, DTYPES)
def test_unpacking_restores_the_tensor(layout, shape, dtype):
    x = counting(shape, dtype)
    image = layout.pack(x)
    assert image.shape == layout.packed_shape(TensorType.of(x))
    np.testing.assert_array_equal(layout.unpack(image, shape), x, strict=True)


def test_a_folder_lays_a_matrix_along_the_lanes():
    x = counting((3, 6))
    expected = np.pad(x, [(0, 0), (0, 2)]).reshape(3, 2, 4)
    np.testing.assert_array_equal(IMAGE_FOLDER.pack(x), expected)


def test_what_no_image_holds_is_refused():
    with pytest.raises(ValueError, match="up to 4 axes"):
        IMAGE_DEFAULT.pack(counting((1, 2, 2, 2, 2)))
    with pytest.raises(ValueError, match="holds no tensor"):
        IMAGE_DEFAULT.unpack(counting((2, 2, 4)), (1, 8, 2, 2))


def test_a_conversion_runs_both_kernels_and_passes_its_tensor_on(monkeypatch):
    calls = []
    spy = IMAGE_DEFAULT._replace(
        pack=lambda x: calls.append(x.shape), unpack=lambda image, _: calls.append(image.shape)
    )
    monkeypatch.setitem(LAYOUTS, "Spy", spy)
    x = counting((1, 5, 2, 3))
    np.testing.assert_array_equal(convert(x, input_format="Spy", output_format="Spy"), x)
    assert calls == [(2, 6, 4), x.shape]
