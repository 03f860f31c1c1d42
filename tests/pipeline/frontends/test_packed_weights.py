"""Weights in the narrow formats, read by slice from an external file."""

import numpy as np
import onnx
import pytest
from onnx import helper

from tensortap.ops.blocks import Block, cut
from tensortap.ops.kernels.cast import is_narrow
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.load import load_model
from tests.support.models import build, node, normal

NARROW = list(
    filter(is_narrow, map(helper.tensor_dtype_to_np_dtype, helper.get_all_tensor_dtypes()))
)


def stored_externally(weight, folder):
    model = build([node("Identity", "w", "y")], {}, {"w": weight}, opset=25)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    return str(folder / "m.onnx")


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.parametrize("shape", [(), (11,), (7, 5, 3)])
def test_every_block_is_read_as_it_was_saved(dtype, shape, tmp_path):
    weight = np.asarray(np.abs(normal(*shape)) * 3).astype(dtype)
    source = load_model(stored_externally(weight, tmp_path)).weights["w"]
    for block in [Block.whole(shape), *cut(shape, (3, 2)[: len(shape)])]:
        read = source.read(block)
        assert (read.shape, read.dtype) == (block.shape, dtype)
        np.testing.assert_array_equal(read.astype("f4"), weight[block.index].astype("f4"))


def test_a_truncated_file_is_refused(tmp_path):
    int4 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    model = stored_externally(np.ones(11, int4), tmp_path)
    (tmp_path / "w").write_bytes(bytes(5))
    with pytest.raises(UserError, match="truncated"):
        load_model(model)
