"""Advice about the one layer that forces a conversion, or why nothing can remove it."""

from tensortap.ops.tensors import Shape
from tensortap.pipeline.analysis.transdata.classifier import Reason
from tensortap.pipeline.analysis.transdata.summary import ConversionRow
from tensortap.pipeline.errors import dims
from tensortap.pipeline.ir.graph import Layer
from tensortap.pipeline.planner.plan import Plan

_GENERAL = {
    Reason.IMAGE: "AIPP converts the image on its way in: see --aipp.",
    Reason.OUTPUT: "It leads to an output, and outputs are plain, so nothing can remove it.",
    Reason.ENTRY: "The data is plain where it comes from, and {} needs blocks.",
    Reason.WEIGHTS: "The filters of {} are computed. Stored ones are converted only once.",
    Reason.REORDER: "{} needs another order, so nothing can remove it.",
    Reason.ROUND_TRIP: "{} takes the tensor straight back.",
    Reason.BETWEEN: (
        "{} needs the other heavy format. A product with stored weights can be a convolution "
        "instead, and one of two computed tensors cannot."
    ),
}


class Remedies:
    def __init__(self, plan: Plan, block: int) -> None:
        self._layers, self._shapes = {x.name: x for x in plan.graph.layers}, plan.facts.shapes
        self._static, self._block = plan.facts.static, block
        self._to_blocks = set[str]()  # the tensors from which a conversion can be reached
        for layer in reversed(plan.graph.layers):
            if layer.conversion or not self._to_blocks.isdisjoint(layer.outputs):
                self._to_blocks.update(layer.inputs)

    def advice(self, row: ConversionRow) -> str | None:
        if row.undoes:
            return f"It goes when the conversion for {row.undoes.cause} does."
        if row.reason is None or (layer := self._layers.get(row.cause or "")) is None:
            return None
        is_row = len(row.shape or ()) == 3 and "NC1HWC0" in (row.input_format, row.output_format)
        if is_row and row.reason in (Reason.ROUND_TRIP, Reason.UNSUPPORTED):
            return "Each 1-D window is converted on both sides. A run of 2-D ones would not be."
        if row.reason in _GENERAL:
            return _GENERAL[row.reason].format(layer.name)
        if layer.op != "Concat" and self._to_blocks.isdisjoint(layer.outputs):
            return (
                f"No layer after {layer.name} needs blocks, and outputs are plain, so it can be "
                "moved but not removed."
            )
        return self._about(layer, row.reason, row.input_format)

    def _about(self, layer: Layer, reason: Reason, layout: str | None) -> str:
        inputs, outputs = (self._computed(names) for names in (layer.inputs, layer.outputs))
        op, subject = layer.nodes[-1].op, f"{layer.name} ({layer.op})"
        if reason is Reason.RESHAPE and inputs and outputs:
            return (
                f"{subject} makes {dims(outputs[0])} of {dims(inputs[0])}, which moves values "
                "between blocks. It costs least after the last convolution."
            )
        noun, parts = ("input", inputs) if op == "Concat" else ("part", outputs)
        counts = [shape[1] for shape in parts if len(shape) == 4]
        if (
            op in ("Concat", "Slice", "Split")
            and layout == "NC1HWC0"
            and any(n % self._block for n in counts)
        ):
            padded = (-(-n // self._block) * self._block for n in counts)
            have, need = (", ".join(map(str, dict.fromkeys(x))) for x in (counts, padded))
            plural = "s" * (len(counts) > 1)
            found = f"{len(counts)} {noun}{plural} of {have} channels"
            return f"{subject} has {found}; {need} would keep the format."
        if op.startswith("Reduce"):
            return (
                f"{subject} reduces an axis that {layout} holds in blocks. One norm operator, or a "
                "product with fixed weights, would not need this."
            )
        return (
            f"{subject} has no kernel for {layout} with these shapes. It goes only with another "
            "operator, or a kernel of your own."
        )

    def _computed(self, names: tuple[str, ...]) -> list[Shape]:
        return [self._shapes[x] for x in names if x in self._shapes and x not in self._static]
