"""Reads the JSON program of Paddle 3 (PIR). Values have only numbers, so value 7 is named `v7`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.paddle.pir_signatures import signature_of
from tensortap.pipeline.frontends.paddle.program import Op, Program, Variable, dtype_of

Json = Mapping[str, Any]

_ABSENT = 0
_ELEMENT_TYPES = {
    "0.t_bool": "bool",
    "0.t_bf16": "bfloat16",
    "0.t_ui8": "uint8",
    **{f"0.t_f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"0.t_i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
}


def read_pir(content: bytes) -> Program:
    try:
        document = json.loads(content)
        if document["base_code"]["magic"] != "pir":
            raise ValueError("another kind of JSON")
        return _Reader(document["program"]["regions"][0]["blocks"][0]["ops"]).program()
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise UserError(
            f"It is not a Paddle 3 model, or is truncated ({len(content):,} bytes). "
            "Give the .json file that paddle.jit.save wrote beside the .pdiparams."
        ) from None


class _Reader:
    def __init__(self, entries: Sequence[Json]) -> None:
        self.entries = entries
        self.tensors: dict[int, tuple[str, ...]] = {_ABSENT: ()}  # a list is one value
        self.variables: dict[str, Variable] = {}
        self.unpacked = {e["I"][0]["%"]: e["O"] for e in entries if e["#"] == "0.split"}

    def program(self) -> Program:
        inputs, weights, ops, fetched = list[str](), list[str](), [], []
        for entry in self.entries:
            if entry["#"] == "p":
                names = self._declare(entry["O"], str(entry["A"][3]))
                is_saved = entry.get("OA", [True])[0]  # an LSTM's dropout state is not
                weights += names if is_saved else ()
                continue
            operands = [self.tensors[operand["%"]] for operand in entry["I"]]
            attributes = {item["N"]: _attribute(item["AT"]) for item in entry.get("A", ())}
            match entry["#"]:
                case "1.data" | "1.feed":
                    inputs += self._declare(entry["O"][0], str(attributes["name"]))
                case "1.fetch":
                    fetched.append((int(attributes["col"]), operands[0][0]))
                case "0.combine":
                    self.tensors[entry["O"][0]["%"]] = tuple(name for (name,) in operands)
                case "0.split":
                    for result, name in zip(entry["O"], operands[0], strict=True):
                        self.tensors[result["%"]] = (name,)
                case "0.slice":
                    self.tensors[entry["O"][0]["%"]] = (operands[0][attributes["index"]],)
                case "0.shadow_output":
                    pass
                case _:
                    ops.append(self._op(entry, operands, attributes))
        outputs = tuple(name for _, name in sorted(fetched))
        return Program(tuple(inputs), outputs, tuple(weights), self.variables, tuple(ops))

    def _op(self, entry: Json, operands: Sequence[tuple[str, ...]], attributes: Json) -> Op:
        name = entry["#"].removeprefix("1.").removesuffix("_")
        signature = signature_of(name)
        slots = [*signature.results, *map(str, range(len(entry["O"])))]
        outputs = dict(zip(slots, map(self._declare, entry["O"]), strict=False))
        if entry["#"].endswith("_") and name != "batch_norm":
            # It works in place, so later readers of its operand see its result.
            self.tensors[entry["I"][0]["%"]] = outputs[slots[0]]
        inputs = dict(zip(signature.operands, operands, strict=False))
        renamed = {signature.renamed.get(key, key): value for key, value in attributes.items()}
        # With an operand that we do not know of, it is an op that we do not know.
        kind = "" if any(operands[len(signature.operands) :]) else signature.kind
        return Op(name, kind, inputs, outputs, renamed)

    def _declare(self, result: Json, name: str | None = None) -> tuple[str, ...]:
        number, kind = int(result["%"]), result["TT"]
        if kind["#"] == "0.t_vec":
            parts = [f"v{int(part['%'])}" for part in self.unpacked.get(number, ())]
            parts = parts or [f"v{number}.{index}" for index in range(len(kind["D"]))]
            declared = dict(zip(parts, kind["D"], strict=True))
        else:
            declared = {name or f"v{number}": kind}
        self.variables |= {key: _variable(value) for key, value in declared.items()}
        self.tensors[number] = tuple(declared)
        return self.tensors[number]


def _variable(kind: Json) -> Variable:
    if kind["#"] != "0.t_dtensor":
        return Variable(None, ())
    element, dims = kind["D"][:2]
    return Variable(dtype_of(_ELEMENT_TYPES.get(element["#"], "")), tuple(map(int, dims)))


def _attribute(typed: Json) -> Any:
    if "VD" in typed:  # an infinity or a NaN
        return float(typed["VD"])
    value = typed.get("D")
    if typed["#"] == "0.a_array":
        return tuple(map(_attribute, typed["D"]))
    if typed["#"] == "1.a_scalar":  # its type, then its value
        return typed["D"][1]
    return tuple(value) if isinstance(value, list) else value
