"""The targets `mnn`, `ncnn` and `ort-arm`: those runtimes on an ARM processor with fp16."""

from tensortap.pipeline.targets.runtimes import arithmetic, rewrites
from tensortap.pipeline.targets.schemes import PADDLE_LITE
from tensortap.pipeline.targets.target import Target

TARGETS = (
    Target("mnn", "fp16", rewrites.MNN, arithmetic=arithmetic.MNN, scheme=PADDLE_LITE),
    Target("ncnn", "fp16", rewrites.NCNN, arithmetic=arithmetic.NCNN, scheme=PADDLE_LITE),
    Target("ort-arm", "fp16", rewrites.ORT, arithmetic=arithmetic.ORT),
)
