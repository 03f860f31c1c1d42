"""Control flow: If, Loop and Scan.

The layers of a body stand in the graph like any others, ahead of their control layer, so they have
rows, buffers and names. A control node's inputs are its own arguments, then each body's results,
then what the bodies read from outside. A body with inputs starts with an `Enter` node.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortap.ops.tensors import Array, DType, TensorType
from tensortap.pipeline.ir.graph import Graph, Layer, Node

FLOW = "tensortap.flow"
ENTER = "Enter"
BODY_NAMES = {"If": ("then_branch", "else_branch"), "Loop": ("body",), "Scan": ("body",)}
MAX_TRIPS, MAX_NESTING = 100_000, 16
LOOP_COUNTERS = (np.dtype(np.int64), np.dtype(np.bool))

# A tensor's values in each of the precisions that run in step.
Values = tuple[Array, ...]
RunBody = Callable[[int, Sequence[Values]], list[Values]]


@dataclass(frozen=True, slots=True, eq=False)
class Body:
    """`tensors` are those written directly in it; `results` are positions in the node's inputs."""

    tensors: frozenset[str]
    results: range
    depth: int


class PrecisionsDiverged(Exception):
    """The precisions disagree on a condition, so they cannot stay in step."""


def bodies_of(node: Node) -> tuple[Body, ...]:
    return tuple(node.attributes.get("bodies", ())) if node.domain == FLOW else ()


def scopes(graph: Graph) -> dict[Layer, Body]:
    """The body of each layer that is in one. One that a pass added follows its inputs."""
    body_of = {
        name: body for _, node in graph.nodes() for body in bodies_of(node) for name in body.tensors
    }
    found = {}
    for layer in graph.layers if body_of else ():
        inside = [name for name in layer.written if name in body_of]
        if not inside and not any(map(bodies_of, layer.nodes)):
            inside = [name for name in layer.inputs if name in body_of]
        if inside:
            found[layer] = max((body_of[name] for name in inside), key=lambda body: body.depth)
            body_of |= dict.fromkeys(layer.written, found[layer])
    return found


def output_types(node: Node, *inputs: TensorType | DType | Array | None) -> tuple[DType, ...]:
    dtypes = [None if x is None else x if isinstance(x, np.dtype) else x.dtype for x in inputs]
    if node.op == ENTER:
        return (*node.attributes["leading"], *(dtype for dtype in dtypes if dtype is not None))
    results = (dtypes[at] for at in bodies_of(node)[0].results[node.op == "Loop" :])
    return tuple(dtype for dtype in results if dtype is not None)


def controller(node: Node) -> Callable[..., Any]:
    """A function of (run_body, count of precisions, *arguments) that gives the node's outputs."""
    attributes = {name: value for name, value in node.attributes.items() if name != "bodies"}
    if node.op == ENTER:
        return pass_on
    controllers: dict[str, Callable[..., Any]] = {"If": _if, "Loop": _loop, "Scan": _scan}
    return functools.partial(controllers[node.op], len(node.outputs), **attributes)


def pass_on(*values: Array) -> tuple[Array, ...]:
    return values


def _agreed(values: Values) -> Any:
    first, *others = (value.item() for value in values)
    if any(other != first for other in others):
        raise PrecisionsDiverged
    return first


def _if(outputs: int, run: RunBody, width: int, condition: Values) -> list[Values]:
    return run(0 if _agreed(condition) else 1, ())


def _loop(
    outputs: int,
    run: RunBody,
    width: int,
    count: Values | None,
    going: Values | None,
    *initial: Values,
    steady: bool = False,
) -> list[Values]:
    """A `steady` condition depends on nothing that changes, so once it has held it always will."""
    trips = MAX_TRIPS + 1 if count is None else _agreed(count)
    if going is None and trips > MAX_TRIPS:
        raise ValueError(_TOO_LONG)
    condition, state, collected = going or (np.array(True),) * width, list(initial), []
    for trip in range(trips):
        if going is not None and not _agreed(condition):
            break
        if trip == MAX_TRIPS or (trip and steady and trips > MAX_TRIPS):
            raise ValueError(_TOO_LONG)
        condition, *results = run(0, [(np.array(trip, np.int64),) * width, condition, *state])
        state = results[: len(state)]
        collected.append(results[len(state) :])
    return state + [
        _stacked([t[at] for t in collected], 0, width) for at in range(outputs - len(state))
    ]


_TOO_LONG = f"it passes the limit of {MAX_TRIPS:,} trips"


def _scan(
    outputs: int,
    run: RunBody,
    width: int,
    *inputs: Values,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Values]:
    def order(directions: Sequence[int], at: int) -> slice:
        return slice(None, None, -1 if directions and directions[at] else 1)

    state, collected = list(inputs[:-num_scan_inputs]), []
    scanned = [
        [
            np.moveaxis(x, scan_input_axes[at] if scan_input_axes else 0, 0)[
                order(scan_input_directions, at)
            ]
            for x in values
        ]
        for at, values in enumerate(inputs[-num_scan_inputs:])
    ]
    lengths = {len(x) for values in scanned for x in values}
    if len(lengths) > 1:
        raise ValueError(f"its inputs have different lengths, {sorted(lengths)}")
    if max(lengths) > MAX_TRIPS:
        raise ValueError(_TOO_LONG)
    for trip in range(max(lengths)):
        results = run(0, state + [tuple(np.asarray(x[trip]) for x in values) for values in scanned])
        state = results[: len(state)]
        collected.append(results[len(state) :])
    return state + [
        _stacked(
            [trip[at] for trip in collected][order(scan_output_directions, at)],
            scan_output_axes[at] if scan_output_axes else 0,
            width,
        )
        for at in range(outputs - len(state))
    ]


def _stacked(trips: Sequence[Values], axis: int, width: int) -> Values:
    if not trips:
        return (np.empty(0),) * width
    return tuple(np.stack(trip_values, axis) for trip_values in zip(*trips, strict=True))
