"""Runs each `bench_*` module, or only those named: python -m tests.benchmarks profile"""

import importlib
import os
import sys
from pathlib import Path

ONLY_BY_NAME = {"arm", "quantize"}  # they set up an emulator, and the peers

if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    found = sorted(
        path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
    )
    for name in sys.argv[1:] or [name for name in found if name not in ONLY_BY_NAME]:
        importlib.import_module(f"tests.benchmarks.bench_{name}").main()
