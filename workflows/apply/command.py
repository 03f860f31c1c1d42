"""One vision operator on files, block by block."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensortap.ops.tensors import TensorType
from tensortap.ops.vision.operators import VISION_OPS
from tensortap.pipeline.engine.streaming import Operation, stream
from tensortap.pipeline.engine.trials import described
from tensortap.pipeline.errors import UserError, did_you_mean
from tensortap.pipeline.ir.sources import Source
from tensortap.pipeline.store.locations import is_url
from tensortap.pipeline.store.strict_json import to_json
from tensortap.workflows.apply.destinations import check_destination, destination
from tensortap.workflows.inputs.operands import grain_of, open_operand
from tensortap.workflows.options.declaration import takes
from tensortap.workflows.options.groups import Output, Placement, Splitting
from tensortap.workflows.options.paths import Place, several
from tensortap.workflows.placement import open_executor


@dataclass(frozen=True, slots=True)
class Applied:
    """What `apply` returns."""

    _op: str
    _paths: list[Path]
    _type: TensorType
    _blocks: int

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap apply --json` prints."""
        outputs = [{"path": str(path), **to_json(self._type)} for path in self._paths]
        return {"op": self._op, "outputs": outputs, "blocks": self._blocks}

    def __repr__(self) -> str:
        return f"<Applied {self._op}: {described([self._type] * len(self._paths))}>"


@takes(Splitting, Placement, Output, without=["memory_limit"])
def apply(
    op: str,
    inputs: Place | Sequence[Place],
    output: Place | Sequence[Place],
    *,
    attributes: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Applied:
    """Run a vision operator on .npy, image or Zarr files. Split takes an `output` per channel."""
    placement, overwrite = Placement.of(keywords), Output.of(keywords).overwrite
    op, paths = _known(op), _paths(output)
    if len({path.resolve() for path in paths}) < len(paths):
        raise UserError("Two outputs have the same path. Give each its own.")
    needs_channels = 2 not in VISION_OPS[op].ranks
    sources = [open_operand(path, needs_channels) for path in _paths(inputs)]
    operation = _operation(op, sources, attributes or {}, len(paths))
    for path in paths:
        check_destination(path, operation.output, overwrite)
    grid = operation.blocks(Splitting.of(keywords).blocks)
    with ExitStack() as stack:
        files = [
            stack.enter_context(destination(path, operation.output, grid[0].shape))
            for path in paths
        ]
        in_tasks = [write if parallel else None for write, parallel in files]
        with closing(open_executor(placement)) as executor:
            for number, block, values in stream(operation, grid, sources, in_tasks, executor):
                files[number].write(block, values)
    return Applied(op, paths, operation.output, len(grid))


def _known(op: str) -> str:
    for name in VISION_OPS:
        if name.lower() == op.lower():
            return name
    hint = did_you_mean(op.capitalize(), VISION_OPS) or f" Choose from {', '.join(VISION_OPS)}."
    raise UserError(f"There is no vision operator {op!r}.{hint}")


def _paths(given: Place | Sequence[Place]) -> list[Path]:
    places = several(given)
    for place in places:
        if is_url(place):
            raise UserError(f"{place} is a URL. `apply` takes paths.")
    return [Path(place).expanduser().absolute() for place in places]


def _operation(
    op: str, sources: Sequence[Source], given: Mapping[str, Any], outputs: int
) -> Operation:
    operator, inputs = VISION_OPS[op], tuple(source.type for source in sources)
    try:
        parsed = {name: operator.parse(name, value) for name, value in given.items()}
        attributes = operator.with_outputs(parsed, outputs)
        output, *_ = operator.types(*inputs, **attributes)
    except ValueError as error:
        raise UserError(f"{op} cannot run on {described(inputs) or 'nothing'}: {error}.") from None
    assert isinstance(output, TensorType), "every input's shape is known"
    return Operation(op, attributes, inputs, tuple(map(grain_of, sources)), output)
