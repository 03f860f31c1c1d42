"""A loaded model with its plans: what every job that runs a model starts from."""

import functools
import os
from collections.abc import Iterable, Mapping

from tensortap.ops.tensors import Array, TensorType
from tensortap.pipeline.binding import bind_graph
from tensortap.pipeline.errors import UserError, did_you_mean, listing
from tensortap.pipeline.frontends.load import load_model
from tensortap.pipeline.passes.stages import Parallelism
from tensortap.pipeline.plan import Plan, make_plan
from tensortap.pipeline.precision import Precision

_TARGETS = ("host",)
_PLANS_KEPT = 16


class Model:
    def __init__(self, name: str | os.PathLike[str], target: str, mem_reuse: bool = True) -> None:
        if target not in _TARGETS:
            raise UserError(f"There is no target {target!r}. Choose from {listing(_TARGETS)}.")
        self.name, self.target = os.fspath(name), target
        self.graph = load_model(self.name)
        planner = functools.partial(make_plan, self.graph, bind_graph(self.graph), reuse=mem_reuse)
        self._plan = functools.lru_cache(_PLANS_KEPT)(
            lambda types, parallelism: planner(dict(types), parallelism)
        )

    def plan(self, feeds: Mapping[str, Array], parallelism: Parallelism) -> Plan:
        types = tuple((name, TensorType.of(value)) for name, value in feeds.items())
        return self._plan(types, parallelism)

    def precision(
        self, name: str | None, overflow: str, keep_fp32: Iterable[str] = ()
    ) -> Precision:
        """A kept layer may also be given by the name of one of its outputs."""
        layers = {output: layer.name for layer in self.graph.layers for output in layer.outputs}
        layers |= {layer.name: layer.name for layer in self.graph.layers}
        keep = set[str]()
        for given in keep_fp32:
            if given not in layers:
                raise UserError(f"The model has no layer {given!r}.{did_you_mean(given, layers)}")
            keep.add(layers[given])
        return Precision.named(name or "fp32", overflow, frozenset(keep))
