"""A channel shuffle goes into the filters before or after it, or becomes a 1x1 convolution."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.passes.layout.channels import Piece, pulled, pushed
from tensortap.pipeline.passes.layout.draft import Draft
from tensortap.pipeline.passes.layout.rewrite import Attempt, Context, Proposal, Rewrite
from tensortap.pipeline.passes.layout.split import cut_channels
from tensortap.pipeline.passes.patterns import Match, Op, matches

_SHUFFLE = Op("Reshape", (Op("Transpose", (Op("Reshape"),)),))


def _attempts(context: Context) -> dict[str, Attempt]:
    ways: tuple[Callable[[Draft, Match, Array], Proposal | None], ...] = _before, _after, _alone

    def attempt(way: int, match: Match, order: Array) -> Proposal | None:
        return ways[way](Draft(context, match.layers[-1]), match, order)

    return {
        f"{match.layers[-1].name} {way}": partial(attempt, way, match, order)
        for match in matches(context.graph, _SHUFFLE)
        if (order := _order(context, match)) is not None
        for way in range(len(ways))
    }


def _order(context: Context, match: Match) -> Array | None:
    """The channel that each new one was, if only the channels move."""
    split, turn, merge = match.layers
    before, groups, after = (
        context.lengths(x) for x in (split.inputs[0], *split.outputs, *merge.outputs)
    )
    perm = tuple(turn.nodes[0].attributes.get("perm", ()))
    if len(before) != 4 or before != after or len(groups) < 4 or groups[0] != before[0]:
        return None
    rows, columns = groups[1].fixed or 0, groups[2].fixed or 0
    if perm != (0, 2, 1, *range(3, len(groups))) or rows * columns != before[1].fixed:
        return None
    return np.arange(rows * columns).reshape(rows, columns).T.ravel()


def _before(draft: Draft, match: Match, order: Array) -> Proposal | None:
    """A Split after it, as in ShuffleNet V2, takes its parts in the same way."""
    source, last = match.layers[0].inputs[0], match.layers[-1]
    readers = draft.context.wiring.readers
    cuts = {reader: cut_channels(draft.context, reader) for reader in readers[last.outputs[0]]}
    if any(x.op != "Shape" and x is not match.layers[0] for x in readers[source]):
        return None
    for reader, parts in cuts.items() if all(cuts.values()) else ():
        draft.replace(reader, *(pulled(draft, source, order[part]) for part in parts))
    draft.replace(last, pulled(draft, source, order))
    return draft.proposal()


def _after(draft: Draft, match: Match, order: Array) -> Proposal | None:
    piece = Piece(match.layers[0].inputs[0], np.argsort(order))
    return draft.proposal(pushed(draft, match.layers[-1].outputs[0], [piece]))


def _alone(draft: Draft, match: Match, order: Array) -> Proposal | None:
    matrix = np.eye(len(order), dtype=np.float32)[order]
    draft.replace(match.layers[-1], draft.mixed(match.layers[0].inputs[0], matrix))
    return draft.proposal()


REWRITE = Rewrite("a channel shuffle in a convolution's filters", _attempts)
