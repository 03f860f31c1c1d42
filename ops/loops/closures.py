"""A compiled loop with its arguments, which other compiled code can call by one address.

A closure is an array of words: the address of an *entry*, that of the loop, and the arguments as
Numba holds them. There is an entry for each list of argument types, which passes them to the loop.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tensortap.ops.compiled import compiled_brief
from tensortap.ops.loops.intrinsics import Call, primitive
from tensortap.ops.loops.vectors import address
from tensortap.ops.tensors import Array

_ENTRY, _LOOP, _ARGUMENTS = range(3)
_WORDS = types.CPointer(types.int64)

_loop_addresses: dict[tuple[Callable[..., None], int], int] = {}  # by the loop and its entry


def closure(loop: Any, *arguments: object) -> Array:
    """Of a loop that returns nothing. The closure does not keep its arguments alive."""
    words = _packed(arguments)
    if (key := (loop, words[_ENTRY])) not in _loop_addresses:
        made = loop.get_compile_result(types.none(*map(numba.typeof, arguments)))
        _loop_addresses[key] = made.library.get_pointer_to_function(made.fndesc.llvm_func_name)
    words[_LOOP] = _loop_addresses[key]
    return words


@primitive(lambda _, closure_address: types.none)
def invoke(call: Call, closure_address: Any) -> None:
    """What the loop raises is raised here."""
    words = call.builder.inttoptr(closure_address, call.context.get_value_type(_WORDS))
    _call_at(call.context, call.builder, call.builder.load(words), [_WORDS], [words])


@compiled_brief
def _packed(arguments: tuple[object, ...]) -> Array:
    words = np.empty(_ARGUMENTS + _word_count(arguments), np.int64)
    words[_ENTRY] = _entry(arguments)
    _store(address(words, _ARGUMENTS), arguments)
    return words


@primitive(lambda _, arguments: types.int64)
def _word_count(call: Call, arguments: Any) -> Any:
    return call.result(-(-call.context.get_abi_sizeof(arguments.type) // 8))


@primitive(lambda _, words, arguments: types.none)
def _store(call: Call, words: Any, arguments: Any) -> None:
    place = call.builder.bitcast(words, arguments.type.as_pointer())
    call.builder.store(_borrowed(call, call.signature.args[1], arguments), place)


def _borrowed(call: Call, kind: Any, value: Any) -> Any:
    """Numba's count of references to an argument ends with the call, so the copy has none."""
    if isinstance(kind, types.Tuple | types.UniTuple):
        members = zip(kind.types, cgutils.unpack_tuple(call.builder, value), strict=True)
        return call.context.make_tuple(call.builder, kind, [_borrowed(call, *m) for m in members])
    if isinstance(kind, types.Array):
        array = call.context.make_array(kind)(call.context, call.builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    if not isinstance(kind, types.Number | types.Boolean):
        raise TypeError(f"a closure holds arrays, numbers and plain tuples, not {kind}")
    return value


@primitive(lambda _, arguments: types.int64)
def _entry(call: Call, arguments: Any) -> Any:
    context, convention = call.context, call.context.call_conv
    kind = convention.get_function_type(types.none, [_WORDS])
    entry = ir.Function(call.builder.module, kind, "entry")
    entry.linkage = "internal"
    builder = ir.IRBuilder(entry.append_basic_block())
    convention.init_call_helper(builder)
    (words,) = convention.get_arguments(entry)
    loop, held = (cgutils.gep(builder, words, place) for place in (_LOOP, _ARGUMENTS))
    values = builder.load(builder.bitcast(held, arguments.type.as_pointer()))
    kinds = call.signature.args[0]
    _call_at(context, builder, builder.load(loop), kinds, cgutils.unpack_tuple(builder, values))
    convention.return_native_none(builder)
    return call.builder.ptrtoint(entry, call.result)


def _call_at(context: Any, builder: Any, place: Any, kinds: Any, values: Any) -> None:
    convention = context.call_conv
    callee = builder.inttoptr(place, convention.get_function_type(types.none, kinds).as_pointer())
    status, _ = convention.call_function(builder, callee, types.none, kinds, values)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
