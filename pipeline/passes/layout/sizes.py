"""Other sizes of a model's open dimensions, which show what in it depends on them."""

import itertools
from collections.abc import Callable, Iterator, Mapping

from tensortap.ops.tensors import Shape
from tensortap.pipeline.ir.graph import Graph

Shapes = Mapping[str, Shape]
# A new length, from the given one and the axis. Heights and widths must not stay equal.
Resizing = Callable[[int, int], int]

# Twice the size fits most models. The next shows remainders, and the last a bound that is passed.
NEARBY: tuple[Resizing, ...] = (
    lambda length, axis: length * (2 + (axis == 3)),
    lambda length, axis: length + 1 + 2 * (axis == 3),
    lambda length, _: -(-length // 2),
)
# Only for shape inference. It shows a bound that the given size is far below.
FAR: tuple[Resizing, ...] = (lambda length, axis: length * (64 + axis),)
_MAX_AXES = 5


def other_sizes(
    graph: Graph, given: Shapes, ways: tuple[Resizing, ...], fits: Callable[[Shapes], bool]
) -> list[Shapes]:
    """For each way, the first that `fits` with the most axes changed."""
    found: list[Shapes] = []
    for way in ways:
        new = (shapes for shapes in _resized(graph, given, way) if shapes not in (given, *found))
        found += itertools.islice(filter(fits, new), 1)
    return found


def _resized(graph: Graph, shapes: Shapes, way: Resizing) -> Iterator[Shapes]:
    """For each choice of axes, since a model may declare one open that its own layers fix."""
    declared = {x.name: x.dims or (None,) * len(shapes[x.name]) for x in graph.inputs}
    places = (place for dims in declared.values() for place in enumerate(dims))
    axes = sorted({at for at, dim in places if not isinstance(dim, int)})[:_MAX_AXES]
    for count in range(len(axes), 0, -1):
        for chosen in itertools.combinations(axes, count):
            first_axis: dict[object, int] = {}  # dimensions with one name change alike
            yield {
                name: tuple(
                    way(n, first_axis.setdefault(dim or at, at))
                    if at in chosen and not isinstance(dim, int)
                    else n
                    for at, (dim, n) in enumerate(zip(dims, shapes[name], strict=True))
                )
                for name, dims in declared.items()
            }
