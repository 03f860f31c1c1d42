"""Small runs that can be told apart, and a way to step in while one of them is being stored."""

import itertools
import os
import threading
from contextlib import contextmanager
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr

import tensortap
from tests.support.batches import conv_model
from tests.support.models import build, node, saved


class Runs:
    """A run is known by the factor, 2, 3 or 4, that its model multiplies ones by."""

    def __init__(self, cli, folder, kind):
        self.cli, self.kind = cli, kind
        (folder / "data").mkdir()
        np.save(folder / "data/ones.npy", np.ones(2, "f4"))
        np.save(folder / "image.npy", np.ones((2, 2, 1), "f4"))
        saved(conv_model(), folder, "conv.onnx")
        for factor in (2, 3, 4):
            nodes = [node("Mul", "x k", "y"), node("Abs", "y", "z")]
            saved(build(nodes, {"x": [2]}, {"k": np.float32(factor)}), folder, f"{factor}.onnx")
            job = (
                f'output = "unused"\n[[job]]\nname = "a"\nmodel = "{factor}.onnx"\ndataset = "data"'
            )
            (folder / f"{factor}.toml").write_text(job)

    def write(self, store, factor):
        command = {
            "profile": f"profile {factor}.onnx --dump --threads 1",
            "diagnosis": f"diagnose {factor}.onnx --precision fp16 -i data/ones.npy",
            "transdata": f"transdata conv.onnx --target ascend310 --shape x=1,3,4,{factor + 2}",
            "batch": f"batch {factor}.onnx data --threads 1",
            "jobs": f"batch {factor}.toml --threads 1",
            "apply": f"apply Rescale image.npy -a scale={factor} -a bias=0 --blocks 2 --threads 1",
        }[self.kind]
        return self.cli(*command.split(), "-o", store, "--overwrite")

    def read(self, store):
        """The factor of the run, which must be whole."""
        if self.kind == "apply":
            (factor,) = np.unique(zarr.open_array(store, mode="r")[...])
        elif self.kind == "profile":
            run = tensortap.open_run(store)
            rows = run.to_dict()["tensors"]
            values = [value for row in rows for value in (row["max"], *run.tensor(row["name"]))]
            if "://" not in str(store):
                values += [zarr.open_group(store, mode="r")[row["path"]][:].max() for row in rows]
            (factor,) = set(values)
        elif self.kind in ("batch", "jobs"):
            summary = tensortap.open_batch(store).to_dict()
            assert summary["complete"]
            factor = summary.get("jobs", [summary])[0]["tensors"][0]["max"]
        elif self.kind == "transdata":
            factor = tensortap.transdata(store).to_dict()["conversions"][0]["shape"][-1] - 2
        else:
            summary = zarr.open_group(store, mode="r").attrs["tensortap"]["summary"]
            (factor,) = (n for n in (2, 3, 4) if f"{n}.onnx" in str(summary))
        return factor

    def files(self, store):
        found = (path.relative_to(store) for path in Path(store).rglob("*") if path.is_file())
        return sorted(map(str, found))


@contextmanager
def before_each_change(step_in):
    """Calls `step_in` before each change to a folder or a bucket: where a kill may fall."""
    busy, filesystem = threading.Lock(), fsspec.filesystem

    def watched(function):
        def call(*arguments, **options):
            if busy.acquire(blocking=False):
                try:
                    step_in()
                finally:
                    busy.release()
            return function(*arguments, **options)

        return call

    class Bucket:
        def __init__(self, real):
            self._real = real

        def __getattr__(self, name):
            found = getattr(self._real, name)
            return watched(found) if name in ("pipe_file", "copy", "rm_file", "rm") else found

    def watched_filesystem(protocol, **options):
        real = filesystem(protocol, **options)
        return Bucket(real) if protocol == "s3" and not busy.locked() else real

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fsspec, "filesystem", watched_filesystem)
        for name in ("mkdir", "rename", "replace", "link", "unlink", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield


def assert_one_writer_wins(runs, store, files, reset=lambda: None, stride=1):
    """Run 3 is paused before each of its changes in turn, while run 4 is stored from end to end."""
    winners = set()
    for pause in itertools.count(0, stride):
        reset()
        steps, rival = itertools.count(), []

        def step_in(steps=steps, rival=rival, pause=pause):
            if next(steps) == pause:
                rival.append(runs.write(store, 4))

        with before_each_change(step_in):
            paused = runs.write(store, 3)
        if not rival:
            break
        assert rival[0].code == 0, rival[0].err
        winners.add((runs.read(store), paused.code))
        assert paused.code == 0 or "replaced by another run" in paused.err, paused.err
        assert len(files()) == len(runs.files("local")), (pause, files())
    # Both succeed only where one had finished before the other began.
    assert (4, 3) in winners and winners <= {(4, 3), (3, 0), (4, 0)}
