"""Healthy models, and faults to plant in them. No fault affects the float32 result."""

import numpy as np

from tensortap import Profiler
from tests.support.models import build, node, normal


def scalars(**values):
    return {name: np.float32(value) for name, value in values.items()}


def named(op, inputs, output, **attributes):
    """A node with the name of its output."""
    return node(op, inputs, [output], name=output, **attributes)


def overflow(x, y):
    """The nodes and the weights that lead from `x` to `y`, and the layers that must be kept."""
    nodes = [named("Mul", [x, f"{y}_k"], f"{y}_up"), named("Div", [f"{y}_up", f"{y}_k"], y)]
    return nodes, {f"{y}_k": np.float32(60_000)}, [f"{y}_up", y]


def lost_epsilon(x, y):
    """Adds to `x` its own normalised positive part, which is 0 / sqrt(epsilon) elsewhere."""
    nodes = [
        named("Relu", [x], f"{y}_part"),
        named("Mul", [f"{y}_part"] * 2, f"{y}_square"),
        named("Add", [f"{y}_square", f"{y}_epsilon"], f"{y}_guard"),
        named("Sqrt", [f"{y}_guard"], f"{y}_root"),
        named("Div", [f"{y}_square", f"{y}_root"], f"{y}_unit"),
        named("Add", [x, f"{y}_unit"], y),
    ]
    return nodes, {f"{y}_epsilon": np.float32(1e-9)}, [f"{y}_guard", f"{y}_root"]


def planted(seed, *faults, depth=12, width=32):
    """Parallel branches of dense layers, each with its fault (or None) at a seeded depth."""
    random, nodes, weights, culprits, ends = np.random.default_rng(seed), [], {}, [], []
    for branch, fault in enumerate(faults):
        x, place = "x", random.integers(depth)
        for level in range(depth):
            y = f"b{branch}_{level}"
            weights[f"{y}_w"] = np.linalg.qr(random.normal(size=(width, width)))[0].astype("f4")
            nodes.append(named("MatMul", [x, f"{y}_w"], f"{y}_dense"))
            if fault and level == place:
                added, constants, kept = fault(f"{y}_dense", y)
                nodes, weights, culprits = nodes + added, weights | constants, culprits + kept
            else:
                nodes.append(named("LeakyRelu", [f"{y}_dense"], y, alpha=0.95))
            x = y
        ends.append(x)
    feeds = {"x": normal(8, width, seed=seed)}
    return build([*nodes, named("Concat", ends, "y", axis=1)], feeds, weights), feeds, culprits


def emulated(path, feeds, name="y", **options):
    return Profiler(path, **options).run(feeds).tensor(name)


def index_that_overflows():
    """In fp16 it cannot be run to its end, once a value of `x` passes 1."""
    nodes, weights, _ = overflow("x", "same")
    nodes += [named("Cast", "same", "index", to=7), named("Gather", "table index", "y")]
    return build(nodes, {"x": [2]}, weights | {"table": normal(20)})
