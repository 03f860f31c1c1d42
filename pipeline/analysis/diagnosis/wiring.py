"""What each layer of a plan reads, writes and rounds."""

from collections import defaultdict
from dataclasses import dataclass, field

from tensortap.ops.tensors import DType, is_float
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.planner.program import Read, Write


@dataclass(slots=True)
class WiredLayer:
    """`rounded` has the declared type of each tensor that it rounds, as it reads or writes it."""

    op: str
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    rounded: dict[str, DType] = field(default_factory=dict)


class PlanWiring:
    """`layers` are those that can be kept, in execution order.

    A conversion counts as part of the layer that it follows. A layer's own tensors are left out.
    """

    def __init__(self, plan: Plan) -> None:
        self.layers: dict[str, WiredLayer] = {}
        self.writers: dict[str, str] = {}
        self.readers = defaultdict[str, list[str]](list)
        self.dtypes: dict[str, DType] = {}
        graph = plan.graph
        self._tensors = {*graph.weights, *(given.name for given in graph.inputs), *plan.slots}
        named = {layer.name: layer for layer in graph.layers}
        for step in (step for first, *_ in plan.stages for step in first.all_steps()):
            name = named[step.layer].follows or step.layer
            self.layers.setdefault(name, WiredLayer(named[name].op))
            for access in (*step.reads, *step.writes):
                if isinstance(access, Read | Write) and access.name in self._tensors:
                    self._connect(name, access)

    def _connect(self, name: str, access: Read | Write) -> None:
        layer, tensor = self.layers[name], access.name
        if isinstance(access, Write):
            layer.writes.append(tensor)
            self.writers[tensor] = name
        elif self.writers.get(tensor) != name and self.readers[tensor][-1:] != [name]:
            layer.reads.append(tensor)
            self.readers[tensor].append(name)
        self.dtypes[tensor] = access.dtype
        if (access.rounds if isinstance(access, Read) else access.writer) and is_float(
            access.dtype
        ):
            layer.rounded[tensor] = access.dtype
