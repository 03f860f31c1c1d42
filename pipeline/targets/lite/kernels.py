"""Which kernel Paddle-Lite picks for a layer, from the kernels that release 2.12 registers."""

from typing import NamedTuple

from tensortap.ops.layouts.image import IMAGE_DEFAULT, IMAGE_FOLDER, MAX_AXES
from tensortap.ops.tensors import is_float
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph, Layer


class Place(NamedTuple):
    target: str
    precision: str
    layout: str = "NCHW"

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def on_gpu(self) -> bool:
        return self.target == "opencl"


HOST = Place("host", "float")
ARM = Place("arm", "float")
ARM_HALF = Place("arm", "float16")
GPU_BUFFER = Place("opencl", "any")


def _table(ops_by_place: dict[Place, str]) -> dict[str, Place]:
    return {op: place for place, ops in ops_by_place.items() for op in ops.split()}


_ON_EVERY_DEVICE = """
    batch_norm bilinear_interp bilinear_interp_v2 box_coder conv2d conv2d_transpose depthwise_conv2d
    depthwise_conv2d_transpose elementwise_add elementwise_div elementwise_mul elementwise_sub
    fusion_elementwise_add_activation fusion_elementwise_mul_activation
    fusion_elementwise_sub_activation hard_sigmoid hard_swish nearest_interp nearest_interp_v2 pad2d
    pool2d prelu relu scale shuffle_channel tanh
"""
_ON_ARM_AND_GPU = """
    abs clip dropout elementwise_floordiv elementwise_max elementwise_min elementwise_mod
    elementwise_pow exp gelu grid_sampler instance_norm layer_norm leaky_relu log lrn pixel_shuffle
    reduce_max reduce_mean relu6 rsqrt sigmoid sqrt square swish sync_batch_norm
"""
_MATRIX_OPS = " fc matmul matmul_v2 softmax "
_ARM_HALF_OPS = f"{_ON_EVERY_DEVICE} {_MATRIX_OPS} gru mul rnn sequence_conv sequence_pool"
_ARM_FLOAT_OPS = """
    affine_channel erf floor group_norm lstm mean mish pow reciprocal reduce_min reduce_prod
    reduce_sum scatter sequence_expand_as sign slice softplus sum thresholded_relu
"""
_CPU = _table(
    {
        ARM: f"{_ARM_HALF_OPS} {_ON_ARM_AND_GPU} {_ARM_FLOAT_OPS}",
        Place("arm", "any"): "arg_max concat lookup_table lookup_table_v2 transpose transpose2",
        Place("host", "any", "any"): """
            assign expand flatten flatten2 flatten_contiguous_range gather_nd logical_and
            logical_not logical_or logical_xor one_hot one_hot_v2 reshape reshape2 shape squeeze
            squeeze2 unsqueeze unsqueeze2 where where_index
        """,
        Place("host", "any"): """
            assign_value cast fill_any_like fill_constant fill_constant_batch_size_like flip
            index_select lod_reset tril_triu
        """,
        Place("host", "float", "any"): """
            argsort cumsum equal expand_as expand_v2 greater_equal greater_than less_equal less_than
            not_equal range roll stack unstack
        """,
    }
)
_CPU_HALF = _CPU | _table({ARM_HALF: _ARM_HALF_OPS})
_GPU = _table(
    {
        Place("opencl", "float16", IMAGE_DEFAULT.name): f"""
            {_ON_EVERY_DEVICE} {_ON_ARM_AND_GPU} acos arg_max asin atan concat cos expand flatten
            flatten2 gather greater_than reshape reshape2 sin split tan transpose transpose2
        """,
        Place("opencl", "float16", IMAGE_FOLDER.name): _MATRIX_OPS,
        Place("opencl", "float16"): "pow slice",
        GPU_BUFFER: "squeeze squeeze2 unsqueeze unsqueeze2",
        Place("opencl", "any", "any"): "shape",
    }
)


def cpu_kernel(layer: Layer, facts: Facts, half: bool) -> Place:
    """An op that Lite lacks is shown on the host."""
    floats = any(is_float(facts.dtypes[name]) for name in layer.inputs)
    return (_CPU_HALF if half and floats else _CPU).get(layer.op, HOST)


def gpu_kernel(layer: Layer, graph: Graph, facts: Facts) -> Place | None:
    place, operand = _GPU.get(layer.op), main_input(layer, facts)
    if place is None or operand is None or operand in graph.weights:
        return None
    if layer.op == "shape":
        return place
    if not is_data(operand, facts):
        slices_a_shape = layer.op == "slice" and not is_float(facts.dtypes[operand])
        return place._replace(precision="int32_t") if slices_a_shape else None
    if "elementwise" in layer.op and layer.inputs[0] in graph.weights:
        return None
    return place if place.layout == "NCHW" or _fits_an_image(layer, facts) else None


def is_data(name: str, facts: Facts) -> bool:
    """Not an index, a shape or a constant, which kernels take as they are."""
    return name not in facts.static and is_float(facts.dtypes[name])


def main_input(layer: Layer, facts: Facts) -> str | None:
    return max(layer.inputs, key=lambda name: is_data(name, facts), default=None)


def _fits_an_image(layer: Layer, facts: Facts) -> bool:
    results = [name for name in layer.outputs if name in layer.written]
    shapes = [facts.shapes.get(name) for name in (*layer.inputs, *results)]
    ranks = [len(shape) for shape in shapes if shape is not None]
    if len(ranks) < len(shapes) or max(ranks) > MAX_AXES:
        return False
    match layer.op:
        case "arg_max" | "reduce_max" | "reduce_mean":
            return ranks[-1] == ranks[0]
        case "gather":
            return ranks[0] == 2
        case "split":
            return len(results) == 2
    return True
