"""Seeded damage to a file's bytes, for the fuzz tests of readers."""

import random
import re

_NUMBERS = (b"0", b"-1", b"99999999999", b"1e999", b"9" * 30, b"null", b"[]", b'""')


def mutations(content, count, seed=0):
    """Cut short, with bytes changed, dropped or repeated, or with another number in a header."""
    draw = random.Random(seed)
    numbers = list(re.finditer(rb"\d+", content))
    for _ in range(count):
        # Headers come first, and decide the most.
        start = draw.randrange(draw.choice([min(len(content), 128), len(content)]))
        stop = start + draw.randint(1, 4)
        patches = [draw.randbytes(stop - start), b"\xff" * 4, b"", content[start:stop] * 2]
        patch = draw.choice(patches)
        if (kind := draw.random()) < 0.1:
            stop = len(content)
        elif kind < 0.4 and numbers:
            (start, stop), patch = draw.choice(numbers[:20]).span(), draw.choice(_NUMBERS)
        yield content[:start] + patch + content[stop:]
