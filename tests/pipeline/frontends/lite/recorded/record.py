"""Writes `opt.tar.xz`: what Paddle-Lite's optimiser makes of `network.py`, for several devices.

Run `python -m tests.pipeline.frontends.lite.recorded.record PATH/paddle_lite_opt`. That program
comes with `pip install paddlelite==2.12`, which needs Python 3.7.
"""

import io
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tensortap.pipeline.frontends.paddle.schema import ProgramMessage
from tests.pipeline.frontends.lite.network import write_network

FLAGS = {
    "arm": "--valid_targets arm",
    "arm_fp16": "--valid_targets arm --enable_fp16 true",
    "arm_int16": "--valid_targets arm --quant_model true --quant_type QUANT_INT16",
    "opencl": "--valid_targets opencl",
    "x86": "--valid_targets x86",
}


def complete(path):
    """Add what Paddle-Lite needs and tensortap never reads."""
    program = ProgramMessage.FromString(path.read_bytes())
    program.blocks[0].MergeFromString(b"\x08\x00\x10\x00")  # its index and its parent's
    for name, kind in ((b"feed", 9), (b"fetch", 10)):
        program.blocks[0].variables.add(name=name, persistable=True).type.kind = kind
    path.write_bytes(program.SerializeToString())


def main(opt):
    packed = Path(__file__).with_name("opt.tar.xz")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(packed, "w:xz") as archive:
        complete(write_network(Path(folder)))
        for name, flags in FLAGS.items():
            files = f"--model_file model.pdmodel --param_file model.pdiparams --optimize_out {name}"
            subprocess.run([opt, *files.split(), *flags.split()], cwd=folder, check=True)
            content = Path(folder, f"{name}.nb").read_bytes()
            entry = tarfile.TarInfo(f"{name}.nb")  # with no owner and no date
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


if __name__ == "__main__":
    main(sys.argv[1])
