"""Carries a run of layers over to batches of images, where convolutions work.

A tensor is *held* as an image that has its axes in another order, and perhaps more of length 1. A
layer that reads held tensors gets its form for images, and so holds its result too. A tensor is
put back in its own shape only for a layer that has no such form.
"""

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.ir.graph import Layer, Node
from tensortap.pipeline.passes.layout.draft import BROADCASTING, POINTWISE, POOLS, Draft
from tensortap.pipeline.passes.layout.rewrite import Attempt, Context, Length, Proposal

Axes = tuple[int, ...]

IMAGE, ROW = (0, 1, 2, 3), (0, 1, 3)
VIEWS = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_ONE = Length(1)
_REDUCTIONS = frozenset({"ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"})
_NORMS = frozenset({"BatchNormalization", "InstanceNormalization"})


class Held(NamedTuple):
    """`axes` has the image's axis for each of the tensor's."""

    image: str
    axes: Axes


class Carrier:
    """It starts at the `seeds`, each of which takes its first input as an image."""

    def __init__(self, context: Context, seeds: Collection[Layer]) -> None:
        self.context, self._seeds = context, seeds
        self.draft, self._held = Draft(context, next(iter(seeds))), dict[str, Held]()

    def proposal(self) -> Proposal | None:
        """None where a tensor would be needed in both forms."""
        carried = list[str]()
        for layer in self.context.wiring.layers:
            read = [name for name in layer.inputs if name in self._held]
            if (read or layer in self._seeds) and not layer.nodes[0].domain:
                self.draft.stem = layer.outputs[0]
                carried += read * self._carry(layer)
        return self.draft.proposal(carried)

    def _carry(self, layer: Layer) -> bool:
        (node,), draft = layer.nodes, self.draft
        if node.op == "Shape" and not node.attributes:
            image, axes = self._held[node.inputs[0]]
            draft.replace(layer, draft.emit("Gather", draft.emit("Shape", image), axes))
            return True
        is_used = [
            bool(self.context.wiring.readers[x]) or x in self.context.graph.outputs
            for x in layer.outputs
        ]
        results = self._forms(node) if node.op == "Split" or not any(is_used[1:]) else []
        if not results or not all(map(self.context.lengths, layer.outputs[: len(results)])):
            return False
        draft.replace(layer, *map(self._put_back, results))
        pairs = zip(layer.outputs, results, strict=False)
        self._held |= {name: held for name, held in pairs if held.axes != IMAGE}
        return True

    def _put_back(self, held: Held) -> str:
        image, axes = held
        extra, order = [at for at in IMAGE if at not in axes], sorted(axes)
        image = self.draft.over("Squeeze", image, *extra) if extra else image
        perm = [order.index(at) for at in axes]
        return image if perm == sorted(perm) else self.draft.emit("Transpose", image, perm=perm)

    def _taken(self, tensor: str, axes: Axes) -> str:
        """A tensor or a weight that broadcasts to one with these axes, as an image."""
        draft, held = self.draft, self._held.get(tensor)
        rank = len(self.context.facts.shapes[tensor])
        if not rank or (held and held.axes == axes[-rank:]):
            return held.image if held else tensor
        places = (*(at for at in IMAGE if at not in axes[-rank:]), *axes[-rank:])
        perm = np.argsort(places).tolist()
        if source := draft.weights.get(tensor):
            shape = (1,) * (4 - rank) + source.type.shape
            turned = functools.partial(_turned, shape, perm)
            return (
                tensor
                if source.type.size == 1
                else draft.derived(tensor, tuple(shape[at] for at in perm), turned)
            )
        order = np.argsort(axes[-rank:]).tolist()
        tensor = tensor if order == sorted(order) else draft.emit("Transpose", tensor, perm=order)
        return draft.over("Unsqueeze", tensor, *places[: 4 - rank]) if rank < 4 else tensor

    def _forms(self, node: Node) -> list[Held]:
        """Of its results. Empty if it has no form for images."""
        if node.op in BROADCASTING or node.op == "Concat":
            return self._of_several(node)
        source, rank = node.inputs[0], len(self.context.lengths(node.inputs[0]))
        if any(name in self._held for name in node.inputs[1:]):
            return []
        if (held := self._held.get(source)) is None:
            axes = {3: ROW, 4: IMAGE}.get(rank)
            if axes is None:
                return []
            held = Held(self._taken(source, axes), axes)
        if node.op == "Split":
            axis, count = held.axes[node.attributes.get("axis", 0)], len(node.outputs)
            parts = self.draft.emit_several(
                count, "Split", held.image, *node.inputs[1:], **{**node.attributes, "axis": axis}
            )
            return [Held(part, held.axes) for part in parts]
        found = (
            self._moved(node, held) or self._computed(node, held) or self._along_axes(node, held)
        )
        return [found] if found else []

    def _of_several(self, node: Node) -> list[Held]:
        context, result = self.context, self.context.lengths(node.outputs[0])
        full = (self._held[x].axes for x in node.inputs if x in self._held)
        axes = next((own for own in full if len(own) == len(result)), None)
        if axes is None or not all(x in context.facts.shapes for x in node.inputs):
            return []
        images = [self._taken(name, axes) for name in node.inputs]
        if node.op == "Concat":
            return [Held(self.draft.like(node, *images, axis=axes[node.attributes["axis"]]), axes)]
        count = result[axes.index(1)].fixed if 1 in axes else None
        for at, name in enumerate(node.inputs):  # one channel does not broadcast in blocks
            own = self._held.get(name)
            if (
                count
                and count > 1
                and own
                and own.axes == axes
                and context.lengths(name)[axes.index(1)] == _ONE
            ):
                images[at] = self.draft.mixed(images[at], np.ones((count, 1)))
        return [Held(self.draft.like(node, *images), axes)]

    def _moved(self, node: Node, held: Held) -> Held | None:
        """A view takes no node."""
        if node.op == "Transpose":
            perm = node.attributes.get("perm") or reversed(range(len(held.axes)))
            return held._replace(axes=tuple(held.axes[at] for at in perm))
        before, after = map(self.context.lengths, (node.inputs[0], node.outputs[0]))
        long = [(axis, n) for axis, n in zip(held.axes, before, strict=True) if n != _ONE]
        if (
            node.op not in VIEWS
            or len(after) > 4
            or [n for _, n in long] != [n for n in after if n != _ONE]
        ):
            return None
        used = [axis for axis, _ in long]
        spare = [at for at in IMAGE if at not in used]
        return held._replace(axes=tuple((spare if n == _ONE else used).pop(0) for n in after))

    def _computed(self, node: Node, held: Held) -> Held | None:
        (image, axes), draft, parameters = held, self.draft, node.inputs[1:]
        if node.op in POINTWISE or (node.op in _NORMS and axes[:2] == (0, 1)):
            return Held(draft.like(node, image, *parameters), axes)
        if not all(name in draft.weights for name in filter(None, parameters)):
            return None
        if node.op in ("Gemm", "MatMul") and axes[-1] == 1:
            product = as_convolution(draft, node, image, (1, 1))
            return Held(product, axes) if product else None
        if (
            node.op == "LayerNormalization"
            and axes[-1] == 1
            and node.attributes.get("axis", -1) in (-1, len(axes) - 1)
        ):
            return self._normalised(node, held)
        if (node.op in POOLS or node.op in ("Conv", "ConvTranspose")) and axes == ROW:
            return Held(self._over_a_row(node, image), axes)
        return None

    def _along_axes(self, node: Node, held: Held) -> Held | None:
        (image, axes), draft, context = held, self.draft, self.context
        if node.op == "Softmax" and node.opset >= 13:
            return Held(draft.like(node, image, axis=axes[node.attributes.get("axis", -1)]), axes)
        if (
            node.op == "Pad"
            and not any(node.inputs[3:])
            and (pads := context.setting(node, "pads", 1))
        ):
            moved = np.zeros((2, 4), np.int64)
            moved[:, axes] = np.reshape(pads, (2, -1))
            if "pads" in node.attributes:
                return Held(draft.like(node, image, pads=moved.ravel().tolist()), axes)
            return Held(
                draft.like(node, image, draft.constant(moved.ravel(), np.int64), *node.inputs[2:]),
                axes,
            )
        if node.op not in _REDUCTIONS or not (chosen := context.setting(node, "axes", 1)):
            return None
        over, lengths = [axes[at] for at in chosen], context.lengths(node.inputs[0])
        left = (
            axes
            if node.attributes.get("keepdims", 1)
            else tuple(at for at in axes if at not in over)
        )
        if node.op == "ReduceMean" and over == [1] and (count := lengths[chosen[0]].fixed):
            return Held(self._mean(image, count), left)
        return Held(draft.over(node.op, image, *over), left)

    def _mean(self, image: str, count: int) -> str:
        return self.draft.mixed(image, np.full((1, count), 1 / count))

    def _normalised(self, node: Node, held: Held) -> Held | None:
        """Convolutions sum over the channels and spread to them, and so keep the blocks."""
        draft, count = self.draft, self.context.lengths(node.inputs[0])[-1].fixed
        if count is None:
            return None
        ones, epsilon = np.ones((count, 1)), np.array(node.attributes.get("epsilon", 1e-5))
        centred = draft.emit("Sub", held.image, draft.mixed(self._mean(held.image, count), ones))
        variance = self._mean(draft.emit("Mul", centred, centred), count)
        spread = draft.emit("Sqrt", draft.emit("Add", variance, draft.values(epsilon)))
        result = draft.emit("Div", centred, draft.mixed(spread, ones))
        for op, term in zip(("Mul", "Add"), filter(None, node.inputs[1:]), strict=False):
            result = draft.emit(op, result, self._taken(term, held.axes))
        return Held(result, held.axes)

    def _over_a_row(self, node: Node, image: str) -> str:
        """A window of one axis, as one of two whose first has length 1."""
        given, parameters = node.attributes, list(node.inputs[1:])
        units = {
            "dilations": 1,
            "kernel_shape": 1,
            "output_padding": 0,
            "output_shape": 1,
            "strides": 1,
        }
        changed = {key: (unit, *given[key]) for key, unit in units.items() if key in given}
        if "pads" in given:
            changed["pads"] = (0, given["pads"][0], 0, given["pads"][1])
        if parameters:
            *channels, taps = self.draft.weights[parameters[0]].type.shape
            parameters[0] = self.draft.derived(parameters[0], (*channels, 1, taps), np.ravel)
        return self.draft.like(node, image, *parameters, **changed)


def as_convolution(draft: Draft, product: Node, image: str, window: Sequence[int]) -> str | None:
    """A product of the flattened `window` of each position with stored weights."""
    given, (matrix, *biases) = product.attributes, filter(None, product.inputs[1:])
    sources = [draft.weights.get(name) for name in (matrix, *biases)]
    shapes = [source.type.shape for source in sources if source]
    if len(shapes) < len(sources) or len(shapes[0]) != 2 or given.get("transA"):
        return None
    outputs, inputs = shapes[0] if given.get("transB") else shapes[0][::-1]
    if any(shape not in ((outputs,), (1, outputs)) for shape in shapes[1:]):
        return None
    shape = (outputs, inputs // window[0] // window[1], *window)
    filters = draft.derived(
        matrix, shape, functools.partial(_scaled, given.get("alpha", 1), not given.get("transB"))
    )
    bias = (
        draft.derived(x, (outputs,), functools.partial(_scaled, given.get("beta", 1), False))
        for x in biases
    )
    return draft.emit("Conv", image, filters, *bias, kernel_shape=tuple(window))


def _scaled(factor: float, is_turned: bool, values: Array) -> Array:
    return (values.T if is_turned else values) * factor


def _turned(shape: tuple[int, ...], perm: Sequence[int], values: Array) -> Array:
    return values.reshape(shape).transpose(perm)


def carrying(context: Context, seeds: Sequence[Layer]) -> dict[str, Attempt]:
    """All the seeds at once, which branches that join need, and then each alone."""

    def attempt(chosen: Sequence[Layer]) -> Proposal | None:
        return Carrier(context, dict.fromkeys(chosen)).proposal()

    together = {"": seeds} if len(seeds) > 1 else {}
    return {
        key: functools.partial(attempt, x)
        for key, x in (together | {x.name: [x] for x in seeds}).items()
    }
