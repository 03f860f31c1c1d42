"""What to do about each category of conversion."""

from collections.abc import Collection

from tensortap.pipeline.analysis.transdata.classifier import Category, Reason

_GENERAL = {
    Category.UNSUPPORTED: (
        "Replace the operator with one that takes the heavy format, or give it a kernel that does.",
        "Where it joins, splits or reduces channels, make their counts whole blocks of the format: "
        "multiples of 16 on Ascend.",
        "Move it next to other such operators or to the model's end, so that they share one "
        "conversion.",
    ),
    Category.RESHAPE: (
        "Keep the tensor's shape between heavy operators: a 1x1 convolution can stand for a "
        "reshape and a matrix product, and permuted weights for a channel shuffle.",
        "Compute first and reshape last, so that one conversion serves a whole run of reshapes "
        "and transposes.",
        "In PyTorch, follow a run of views with contiguous() or clone(), and avoid views that are "
        "not contiguous where accuracy allows.",
    ),
    Category.BETWEEN: (
        "Alternate less often between convolutions and matrix products: each change converts the "
        "tensor twice.",
        "Write a linear layer among convolutions as a 1x1 convolution, or a 1x1 convolution among "
        "matrix products as a linear layer.",
    ),
    Category.OTHER: (
        "Conversions of the model's inputs and outputs are expected. One that returns to the heavy "
        "format goes when the one that left it does.",
    ),
}
_PARTICULAR = {
    Reason.IMAGE: (
        "Feed an image through AIPP (atc --insert_op_conf), which folds its conversion into the "
        "first convolution."
    ),
    Reason.WEIGHTS: (
        "Weights are converted at every step. A compiled model converts them only once."
    ),
    Reason.ROUND_TRIP: (
        "Tensors leave a format only to return to it. Compile the model or, in eager PyTorch, try "
        "torch.npu.config.allow_internal_format = True."
    ),
}


def advice_for(category: Category, reasons: Collection[str]) -> list[str]:
    """`reasons` are those of the category's conversions."""
    return [*(text for key, text in _PARTICULAR.items() if key in reasons), *_GENERAL[category]]
