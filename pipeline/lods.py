"""LoD: the offsets that divide a tensor's rows into sequences, and sequences into groups."""

MOST_LEVELS = 8


def offsets_name(tensor: str, level: int) -> str:
    return f"{tensor}@lod{level}"
