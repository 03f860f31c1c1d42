"""Reads the inputs that `polygraphy run --save-inputs` writes."""

import json
import logging
from pathlib import Path

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError
from tensortap.workflows.readers.numpy_files import check_size
from tensortap.workflows.readers.polygraphy import decode_array

_log = logging.getLogger(__name__)


def read_polygraphy_inputs(path: Path) -> dict[str, Array]:
    """The first sample of a list, or a bare one."""
    check_size(path.stat().st_size, path)
    try:
        content = json.loads(path.read_bytes())
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    samples = content if isinstance(content, list) else [content]
    if not (samples and isinstance(samples[0], dict)) or "polygraphy_class" in samples[0]:
        raise UserError(
            f"{path} does not hold Polygraphy's inputs. "
            "Make such a file with `polygraphy run --save-inputs`."
        )
    if len(samples) > 1:
        _log.info(f"{path} has {len(samples)} samples; the first is used.")
    return {name: decode_array(entry, f"{name!r} in {path}") for name, entry in samples[0].items()}
