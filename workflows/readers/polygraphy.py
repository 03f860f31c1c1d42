"""Reads the JSON that Polygraphy saves. Nothing is ever unpickled."""

import base64
import io
import tokenize
import zipfile
import zlib

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError

# How an .npy and an .npz file begin. Old releases wrote them as latin-1 text, not as base64.
_RAW_STARTS = ("\x93NUMPY", "PK\x03\x04")


def decode_array(entry: object, where: str) -> Array:
    """The array of `{"array": TEXT}`, bare or under "values". `where` names it in a message."""
    if isinstance(entry, dict) and "values" in entry:
        entry = entry["values"]
    if isinstance(entry, dict) and "tensor" in entry:
        raise UserError(f"{where} is a pickled PyTorch tensor. Save it as a NumPy array.")
    text = entry.get("array") if isinstance(entry, dict) else None
    if not isinstance(text, str):
        raise UserError(f'{where} is not an array as Polygraphy saves it: {{"array": BASE64}}.')
    try:
        raw = text.startswith(_RAW_STARTS)
        content = text.encode("latin-1") if raw else base64.b64decode(text, validate=True)
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        return np.asarray(loaded if isinstance(loaded, np.ndarray) else loaded[loaded.files[0]])
    except (
        EOFError,
        IndexError,
        MemoryError,
        SyntaxError,
        ValueError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ):
        raise UserError(f"{where} is damaged, or is not a plain array. Save it again.") from None
