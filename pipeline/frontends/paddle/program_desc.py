"""Reads a ProgramDesc: the `.pdmodel` or `__model__` of Paddle 1 and 2."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from google.protobuf.message import DecodeError, Message

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.paddle.program import Op, Program, Slots, Variable, dtype_of
from tensortap.pipeline.frontends.paddle.schema import VALUE_FIELDS, ProgramMessage
from tensortap.pipeline.ir.flow import MAX_NESTING

_DENSE_TENSOR = 7


def read_program_desc(content: bytes) -> Program:
    try:
        blocks = ProgramMessage.FromString(content).blocks
        variables = (variable for block in reversed(blocks) for variable in block.variables)
        tensors = {_text(v.name): v for v in variables if v.type.kind == _DENSE_TENSOR}
        return Program.between_feeds_and_fetches(
            _ops(dict(enumerate(blocks)), 0, 0),
            variables={name: _variable(tensor.type.dense) for name, tensor in tensors.items()},
            weights=[name for name, tensor in tensors.items() if tensor.persistable],
        )
    except (DecodeError, LookupError, TypeError, ValueError):
        raise UserError(
            f"It is not a Paddle model, or is truncated ({len(content):,} bytes). "
            "Export or download it again."
        ) from None


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _variable(dense: Any) -> Variable:
    return Variable(dtype_of(dense.tensor.dtype), tuple(dense.tensor.dims), dense.lod_level)


def _ops(unread: dict[int, Any], number: int, depth: int) -> tuple[Op, ...]:
    """Each block belongs to one op."""
    if depth > MAX_NESTING:
        raise UserError(f"Control flow is nested past the limit of {MAX_NESTING} levels.")
    return tuple(
        replace(op, block=_ops(unread, op.attributes["sub_block"], depth + 1))
        if "sub_block" in op.attributes
        else op
        for op in map(_op, unread.pop(number).ops)
    )


def _op(message: Any) -> Op:
    inputs, attributes = dict(_slots(message.inputs)), {}
    for attribute in message.attributes:
        name, field = _text(attribute.name), VALUE_FIELDS[attribute.code]
        value = _plain(getattr(attribute, field))
        if field.startswith("variable"):
            inputs[name] = value if field == "variables" else (value,)
        else:
            attributes[name] = value
    kind = _text(message.type)
    return Op(kind, kind, inputs, _slots(message.outputs), attributes)


def _slots(slots: Iterable[Any]) -> Slots:
    """Sorted, which is the order of Paddle-Lite's rows."""
    return dict(sorted((_text(slot.name), _plain(slot.variables)) for slot in slots))


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return _text(value)
    if isinstance(value, Message):  # a scalar, of which one field is set
        return next((number for _, number in value.ListFields()), None)
    return value if isinstance(value, int | float) else tuple(map(_plain, value))
