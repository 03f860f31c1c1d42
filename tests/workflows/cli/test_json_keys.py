"""Scripts are written against these keys. A release may add to them, and may never drop one."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.models import build, node, saved

ROW = (
    "name alias layer op kernel native shape dtype bytes blocks time_us buffer live unused "
    "mean std ave_grow_rate min max nan inf path"
)
KEYS = {
    "profile model.onnx -i set/x.npy --target ascend310": {
        "": "format_version model target precision tasks tensors memory transdata",
        "memory": "buffers planned_bytes unshared_bytes",
        "tensors": ROW,
        "transdata": "time_source total_us transdata_us percent categories conversions",
    },
    "transdata model.onnx": {
        "": "time_source total_us transdata_us percent categories conversions",
        "conversions": "name duration_us input_format output_format shape bytes category cause",
    },
    "diagnose model.onnx -i set/x.npy --precision fp16": {
        "": "verdict outputs outputs_after causes keep_fp32 tensors",
        "outputs": "name snr_db cosine",
        "outputs_after": "name snr_db cosine",
        "causes": "layer op kind tensor",
        "tensors": "name snr_db local_snr_db cosine max_abs_error",
    },
    "compare set/x.npy set/x.npy": {
        "": "verdict first_divergence tensors unmatched",
        "tensors": "name other ok snr_db cosine max_abs_error",
        "unmatched": "reference other",
    },
    "preload ops.json": {"": "loaded skipped entries", "skipped": "op reason"},
    "batch model.onnx set -o run.zarr": {
        "": "samples computed failed tensors worst",
        "failed": "sample error",
    },
}


@pytest.mark.parametrize("command", KEYS, ids=lambda command: command.split()[0])
def test_the_released_keys_are_there(cli, tmp_path, command):
    nodes = [node("Conv", "x w", "a"), node("Mul", "a a", "b"), node("Sqrt", "b", "y")]
    saved(build(nodes, {"x": [1, 1, 1, 2]}, {"w": np.ones((1, 1, 1, 1), np.float32)}), tmp_path)
    Path("set").mkdir()
    np.save("set/x.npy", np.float32([[[[1, 400]]]]))
    Path("set/damaged.npy").touch()
    unknown = {"name": "Unknown", "preload_list": [{}]}
    Path("ops.json").write_text(json.dumps({"Operations": [unknown]}))
    result = cli(*command.split(), "--json").json
    for part, keys in KEYS[command].items():
        found = result[part] if part else result
        assert found
        for entry in found if isinstance(found, list) else [found]:
            assert set(keys.split()) <= entry.keys()
