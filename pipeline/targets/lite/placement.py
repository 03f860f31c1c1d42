"""Gives each layer its kernel, and puts `io_copy`, `layout` and `calib` layers between them."""

from collections.abc import Callable
from dataclasses import replace

from tensortap.ops.layouts.image import MAX_FOLDED_AXES
from tensortap.ops.layouts.registry import LAYOUTS
from tensortap.ops.tensors import HALF_TYPES, is_float
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.flow import FLOW
from tensortap.pipeline.ir.graph import Conversion, Graph, Layer
from tensortap.pipeline.passes.conversions import (
    conversion_layer,
    insert_conversions,
    with_followed_layers,
)
from tensortap.pipeline.targets.lite.kernels import (
    ARM,
    ARM_HALF,
    GPU_BUFFER,
    HOST,
    Place,
    cpu_kernel,
    gpu_kernel,
    is_data,
    main_input,
)

_IO_COPY = Place("opencl", "any", "any")
_TAKE_ANY_PRECISION = frozenset({"gather", "split"})  # although they are labelled float


def place_on_arm(graph: Graph, facts: Facts, precision: str) -> Graph:
    """Any low precision gets the kernels of the fp16 build."""
    half = precision != "fp32"
    return _Placement(graph, facts, lambda layer: cpu_kernel(layer, facts, half), half).placed()


def place_on_opencl(graph: Graph, facts: Facts, precision: str) -> Graph:
    """The same in every precision: a setting at run time picks it, whatever the labels say."""

    def kernel(layer: Layer) -> Place:
        return gpu_kernel(layer, graph, facts) or cpu_kernel(layer, facts, half=False)

    return _Placement(graph, facts, kernel, mixed=True).placed()


def place_as_stored(graph: Graph, facts: Facts, precision: str) -> Graph:
    """For a `.nb` file, which has its kernels and its conversions. No layer is added.

    A file with only float32 kernels has no layers to single out, so a low precision rounds all.
    """
    mixed = graph.deployment is not None and graph.deployment.precision != "fp32"
    return _Placement(graph, facts, lambda layer: _place(layer.kernel_place), mixed).as_stored()


def _place(label: str | None) -> Place:
    return Place(*label.split("/")) if label else HOST


class _Placement:
    """With `mixed`, only the layers that the device runs in half precision round."""

    def __init__(
        self, graph: Graph, facts: Facts, kernel: Callable[[Layer], Place], mixed: bool
    ) -> None:
        self.graph, self.facts, self.mixed = graph, facts, mixed
        self.kernels = {layer.name: kernel(layer) for layer in graph.layers}
        self.stored: dict[str, Place] = {}
        for layer in graph.layers:
            self.stored |= dict.fromkeys(layer.outputs, self._result_place(layer))
        self.repacked: dict[str, list[str]] = {}

    def placed(self) -> Graph:
        labelled = replace(self.graph, layers=tuple(map(self._labelled, self.graph.layers)))
        return insert_conversions(labelled, self._route)

    def as_stored(self) -> Graph:
        """Its conversions are the layers that already have the place of their result."""
        steps = {layer.name for layer in self.graph.layers if layer.output_place}
        layers = (
            self._stored_step(layer) if layer.name in steps else self._labelled(layer)
            for layer in self.graph.layers
        )
        return with_followed_layers(replace(self.graph, layers=tuple(layers)), steps)

    def _stored_step(self, layer: Layer) -> Layer:
        places = self.kernels[layer.name], self.stored[layer.name]
        return _step(layer.op, layer.inputs[0], layer.name, *places, layer.conversion)

    def _result_place(self, layer: Layer) -> Place:
        if layer.output_place:
            return _place(layer.output_place)
        kernel = self.kernels[layer.name]
        layout = kernel.layout if kernel.layout in LAYOUTS else "NCHW"
        if kernel.on_gpu or not self._takes_any(layer):
            return kernel._replace(layout=layout)
        operand = main_input(layer, self.facts) or ""
        return Place(kernel.target, self.stored.get(operand, HOST).precision)

    def _takes_any(self, layer: Layer) -> bool:
        return self.kernels[layer.name].precision == "any" or layer.op in _TAKE_ANY_PRECISION

    def _labelled(self, layer: Layer) -> Layer:
        kernel, result = self.kernels[layer.name], self._result_place(layer)
        dtypes = {self.facts.dtypes[name] for name in layer.written.intersection(layer.outputs)}
        half = result.on_gpu or result.precision == "float16" or bool(dtypes & HALF_TYPES)
        return replace(
            layer,
            kernel_place=str(kernel),
            output_place=str(kernel),
            unused_place=str(ARM) if kernel.on_gpu else None,
            rounds=half or not self.mixed,
        )

    def _route(self, tensor: str, reader: Layer | None) -> list[Layer]:
        if reader and any(node.domain == FLOW for node in reader.nodes):
            return []
        have, want = self.stored.get(tensor, HOST), self._wanted(tensor, reader)
        name = self.graph.device_names.get(tensor, tensor)
        if have.on_gpu:
            steps = self._repacking(tensor, name, have.layout, want.layout)
            if not want.on_gpu:
                # Lite names the copy before it puts the layout op in front, so these do not nest.
                buffer = steps[-1].outputs[0] if steps else tensor
                steps.append(_step("io_copy", buffer, f"{name}/target_trans", _IO_COPY, HOST))
            return steps
        if want.on_gpu:
            copy = f"{name}/target_trans"
            upload = _step("io_copy", tensor, copy, _IO_COPY, Place("opencl", "float"))
            return [upload, *self._repacking(copy, copy, "NCHW", want.layout)]
        if not is_float(self.facts.dtypes[tensor]) or want.precision in ("any", have.precision):
            return []
        cast = Place("arm", want.precision)
        return [_step("calib", tensor, f"{name}/precision_trans", ARM_HALF, cast)]

    def _wanted(self, tensor: str, reader: Layer | None) -> Place:
        if reader is None:
            return HOST
        kernel, data = self.kernels[reader.name], is_data(tensor, self.facts)
        if kernel.on_gpu and (data or tensor == main_input(reader, self.facts)):
            return kernel if kernel.layout in LAYOUTS else GPU_BUFFER
        # Even a GPU kernel takes its shapes and indices from the host.
        return Place("host", kernel.precision if data and not self._takes_any(reader) else "any")

    def _repacking(self, tensor: str, name: str, have: str, want: str) -> list[Layer]:
        between_images = have in LAYOUTS and want in LAYOUTS
        if have == want or (between_images and len(self.facts.shapes[tensor]) > MAX_FOLDED_AXES):
            return []
        layouts = self.repacked.setdefault(tensor, [])
        if want not in layouts:
            layouts.append(want)
        output = f"{name}/layout_trans" + ("" if want == layouts[0] else f"_{want}")
        place = Place("opencl", "any", want)
        return [_step("layout", tensor, output, place, place, Conversion(have, want))]


def _step(
    op: str, source: str, output: str, kernel: Place, result: Place, how: Conversion | None = None
) -> Layer:
    return replace(
        conversion_layer(op, source, output, how),
        kernel_place=str(kernel),
        output_place=str(result),
        rounds=result.precision == "float16" or result.layout in LAYOUTS,
    )
