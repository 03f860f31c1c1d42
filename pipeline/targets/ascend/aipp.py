"""The configuration with which AIPP prepares an image, for `atc --insert_op_conf`.

AIPP gives (pixel - mean_chn - min_chn) * var_reci_chn, after it has swapped the channels.
`mean_chn` is an integer, so the mean goes into `min_chn`. Both must lie in 0 to 255.
"""

from collections.abc import Sequence

import numpy as np

from tensortap.ops.tensors import Shape

MAX_CHANNELS = 4
_FORMATS = {1: "YUV400_U8", 3: "RGB888_U8"}


def aipp_config(
    shape: Shape,
    position: int,
    scale: float,
    mean: Sequence[float],
    std: Sequence[float],
    is_bgr: bool,
) -> str | None:
    """For an NCHW input of (pixel * scale - mean) / std. None where AIPP cannot give that."""
    _, channels, height, width = shape
    if channels not in _FORMATS or not {len(mean), len(std)} <= {1, channels}:
        return None
    offsets, gains = np.resize(mean, channels) / scale, scale / np.resize(std, channels)
    if offsets.min() < 0 or offsets.max() > 255.001:
        return None
    settings: dict[str, object] = {"aipp_mode": "static", "related_input_rank": position}
    settings |= {
        "input_format": _FORMATS[channels],
        "src_image_size_w": width,
        "src_image_size_h": height,
    }
    settings |= {"csc_switch": "false", "rbuv_swap_switch": str(is_bgr and channels == 3).lower()}
    for key, values in (
        ("mean_chn", [0] * channels),
        ("min_chn", offsets),
        ("var_reci_chn", gains),
    ):
        settings |= {f"{key}_{at}": f"{value:.7g}" for at, value in enumerate(values)}
    return "\n".join(["aipp_op {", *(f"  {key}: {value}" for key, value in settings.items()), "}"])
