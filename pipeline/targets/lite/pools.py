"""Which tensors Paddle-Lite's memory_optimize_pass lets share a buffer."""

from collections import Counter

from tensortap.pipeline.ir.graph import Graph, Layer

_PRIVATE = frozenset({"cast", "equal", "expand", "lod_reset", "yolo_box", "If", "Loop", "Scan"})
_PRIVATE_WITH_GPU = _PRIVATE | {"layout", "fc", "shape", "slice"}
_VIEWS = frozenset(
    f"{op}{version}" for op in ("reshape", "flatten", "squeeze", "unsqueeze") for version in ("", 2)
)


def lite_pools(graph: Graph) -> dict[str, str]:
    """Unwritten outputs take part too. They are on the host, whatever writes the others."""
    pools = {
        name: "opencl" if _on_gpu(layer) and name in layer.written else "host"
        for layer in graph.layers
        for name in layer.outputs
    }
    private_ops = _PRIVATE_WITH_GPU if "opencl" in pools.values() else _PRIVATE
    fetched = _fetched(graph)
    readers = Counter([*fetched, *(name for layer in graph.layers for name in layer.inputs)])
    private = set(fetched)
    for layer in graph.layers:
        if layer.op in private_ops:
            private.update(layer.inputs, layer.outputs)
        elif layer.op in _VIEWS:
            private.update(_shared_in_place(layer, readers))
    return {name: pool for name, pool in pools.items() if name not in private}


def _on_gpu(layer: Layer) -> bool:
    return (layer.output_place or "").startswith("opencl/")


def _fetched(graph: Graph) -> set[str]:
    """The model's outputs, as they are after their conversions."""
    made = {name: layer for layer in graph.layers for name in layer.outputs}

    def final(output: str) -> str:
        name = graph.device_names.get(output, output)
        if output in made and _on_gpu(made[output]):
            return f"{name}/target_trans"
        cast = made.get(f"{name}/precision_trans")
        return cast.name if cast and not cast.rounds else output

    return set(map(final, graph.outputs))


def _shared_in_place(view: Layer, readers: Counter[str]) -> list[str]:
    """A view runs in place where its input and its result each have one reader."""
    ends = [view.nodes[-1].inputs[0], *view.written.intersection(view.outputs)]
    if any(readers[name] != 1 for name in ends):
        return []
    return [*ends, *view.outputs] if "squeeze" in view.op else ends
