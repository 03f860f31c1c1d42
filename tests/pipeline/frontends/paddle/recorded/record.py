"""Exports each case as a model of its own, and records what Paddle computes for it.

Run `python record.py` in an environment with paddlepaddle 2.6.2, and in one with 3.3.1. Each run
writes `paddle<major>.tar.xz`, with a folder for each case: the model, and `data.npz` with its
inputs and, as `out0` and so on, its outputs.
"""

import io
import tarfile
import tempfile
from pathlib import Path

import api_cases
import detection_cases
import numpy as np
import op_cases
import paddle
from feeds import Feeds

MAJOR = int(paddle.__version__[0])


def drop_call_stacks(path):
    """Paddle 2 saves with each op the Python frames that made it, paths and all."""
    program = paddle.static.deserialize_program(path.read_bytes())
    for op in (op for block in program.blocks for op in block.ops):
        op._remove_attr("op_callstack")
    path.write_bytes(program.desc.serialize_to_string())


def record(build, folder):
    main, startup, feeds = paddle.static.Program(), paddle.static.Program(), Feeds()
    paddle.seed(0)
    with paddle.utils.unique_name.guard(), paddle.static.program_guard(main, startup):
        outputs = build(feeds)
        outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        # Paddle 2 would drop outputs that its own gru then misses.
        has_gru = MAJOR == 2 and any(op.type == "gru" for op in main.global_block().ops)
        options = {"clip_extra": False} if has_gru else {}
        paddle.static.save_inference_model(
            str(folder / "model"), feeds.variables, outputs, executor, program=main, **options
        )
    if MAJOR == 2:
        drop_call_stacks(folder / "model.pdmodel")
    program, _, fetches = paddle.static.load_inference_model(str(folder / "model"), executor)
    results = executor.run(program, feeds.tensors(), fetches, return_numpy=False)
    arrays = dict(feeds.arrays)
    for number, result in enumerate(results):
        arrays[f"out{number}"] = np.array(result)
        levels = enumerate(result.lod() if MAJOR == 2 else ())
        arrays |= {f"out{number}@lod{level}": np.array(offsets) for level, offsets in levels}
    np.savez(folder / "data.npz", **arrays)


def record_layer(build, folder):
    """Through paddle.jit.save, which writes what a static program does not."""
    paddle.disable_static()
    paddle.seed(0)
    layer, x = build(), np.random.default_rng(0).random((2, 4, 3), np.float32)
    layer.eval()
    spec = paddle.static.InputSpec([None, None, 3], "float32", "in0")
    paddle.jit.save(layer, str(folder / "model"), [spec])
    results = paddle.utils.flatten(layer(paddle.to_tensor(x)))
    np.savez(folder / "data.npz", in0=x, **{f"out{n}": y.numpy() for n, y in enumerate(results)})
    paddle.enable_static()
    if MAJOR == 2:
        drop_call_stacks(folder / "model.pdmodel")
    (folder / "model.pdiparams.info").unlink(missing_ok=True)


def main():
    paddle.enable_static()
    cases = api_cases.CASES | detection_cases.CASES | (op_cases.CASES if MAJOR == 2 else {})
    with tarfile.open(Path(__file__).with_name(f"paddle{MAJOR}.tar.xz"), "w:xz") as archive:
        for name, build in (cases | api_cases.LAYERS).items():
            with tempfile.TemporaryDirectory() as folder:
                (record if name in cases else record_layer)(build, Path(folder))
                for file in sorted(Path(folder).iterdir()):
                    entry = tarfile.TarInfo(f"{name}/{file.name}")  # with no owner and no date
                    entry.size = file.stat().st_size
                    archive.addfile(entry, io.BytesIO(file.read_bytes()))


if __name__ == "__main__":
    main()
