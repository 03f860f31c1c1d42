"""A product after a flattened image becomes a convolution, and the flattening comes last."""

from functools import partial

from tensortap.pipeline.passes.layout.draft import Draft
from tensortap.pipeline.passes.layout.images import VIEWS, as_convolution, carrying
from tensortap.pipeline.passes.layout.rewrite import (
    Attempt,
    Context,
    Proposal,
    Rewrite,
    layers_with,
)
from tensortap.pipeline.passes.patterns import Match, Op, matches

_FLATTENED = Op(("Gemm", "MatMul"), (Op(("Flatten", "Reshape")),))


def _attempts(context: Context) -> dict[str, Attempt]:
    seeds = [
        layer
        for layer in layers_with(context, *VIEWS, "ReduceMean")
        if len(context.lengths(layer.inputs[0])) == 4
        and len(context.lengths(layer.outputs[0])) == 2
    ]
    whole = {
        f"{x.layers[-1].name} whole": partial(_over_all, context, x)
        for x in matches(context.graph, _FLATTENED)
    }
    return carrying(context, seeds) | whole


def _over_all(context: Context, match: Match) -> Proposal | None:
    """Its window is the whole image. The layers after it then follow a flattening of their own."""
    view, product = match.layers
    image, flat = context.lengths(view.inputs[0]), context.lengths(view.outputs[0])
    window = [length.fixed or 0 for length in image[2:]]
    if (
        len(image) != 4
        or len(flat) != 2
        or flat[0] != image[0]
        or not all(window)
        or window == [1, 1]
    ):
        return None
    draft = Draft(context, product)
    if not (result := as_convolution(draft, product.nodes[0], view.inputs[0], window)):
        return None
    draft.replace(product, draft.emit("Flatten", result))
    first = draft.proposal()
    return first and first._replace(is_partial=True)


REWRITE = Rewrite("a convolution for a product after a flattened image", _attempts)
