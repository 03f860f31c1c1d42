"""Preload files: the vendor's own, faulty ones, and warming a cluster."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from tensortap import UserError
from tensortap.pipeline.engine.trials import Trial
from tensortap.workflows.options.groups import Placement
from tensortap.workflows.placement import open_executor
from tensortap.workflows.preload import preload
from tests.support.mutations import mutations
from tests.support.outside import data_file


def entry(inputs, outputs, dtype="uint8", **others):
    def types(shapes):
        return ";".join([dtype] * len(shapes.split(";")))

    shapes = {"input_shape": inputs, "output_shape": outputs}
    return {**shapes, "input_type": types(inputs), "output_type": types(outputs), **others}


def attributes(names, types, values):
    return {"attr_name": names, "attr_type": types, "attr_val": values}


def written(**operations):
    items = [{"name": name, "preload_list": entries} for name, entries in operations.items()]
    Path("ops.json").write_text(json.dumps({"Operations": items}))
    return "ops.json"


GOOD = {
    "Rotate": [entry("300, 200, 3", "200,300,3")],
    "Sort": [entry("2,3", "2,3", **attributes("axis;descending", "int;bool", "0;true"))],
}


@pytest.mark.parametrize(
    ("name", "loaded", "skipped"),
    [
        ("sample_13_ops", 23, []),
        ("visionsdk_docs_appendix", 55, []),
        ("visionsdk_test_OpConfig", 55, ["Sum"]),
    ],
)
def test_the_vendors_files_load(cli, name, loaded, skipped):
    file = data_file(f"ascend/preload/{name}.json")
    assert file.read_text().count("input_shape") == loaded + 2 * len(skipped)
    result = cli("preload", file, "--json", "--strict")
    assert (result.code, result.json["loaded"]) == (len(skipped), loaded)
    assert [item["op"] for item in result.json["skipped"]] == skipped


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Invalid", "not valid JSON"),
        ("NotContainName", "lacks 'name'"),
        ("NotContainOperations", "unknown key 'Test'"),
        ("NotContainPreloadList", "lacks 'preload_list'"),
    ],
)
def test_the_vendors_invalid_files_are_refused(cli, name, words):
    cli("preload", data_file(f"ascend/preload/visionsdk_test_{name}.json")).assert_refused(words)


def test_the_table_and_the_json(cli):
    file = written(**GOOD, **{"Rotate\x1b": []})
    result = cli("preload", file)
    assert result.code == 0
    assert "uint8 {300,200,3}  uint8 {200,300,3}" in result.out
    assert "2 loaded, 1 skipped" in result.out
    assert (
        r"Skipped Rotate\x1b. tensortap has no such operator. Did you mean 'Rotate'?" in result.out
    )
    first, _ = preload(file).to_dict()["entries"]
    assert list(first) == ["op", "inputs", "outputs", "cold_us", "warm_us"]
    assert first["outputs"] == [{"shape": [200, 300, 3], "dtype": "uint8"}]


@pytest.mark.parametrize(
    ("op", "fitting", "calls"),
    [
        ("Rotate", entry("5,4,3", "5,4,3"), [{"angle": 180}]),
        ("Rotate", entry("5,4", "4,5"), [{"angle": 90}, {"angle": 270}]),
        ("Transpose", entry("2,3,2", "2,3,2"), [{"axes": [2, 1, 0]}]),
        ("Transpose", entry("1,4,5,3", "1,3,4,5"), [{"axes": [0, 3, 1, 2]}]),
        ("Tile", entry("2,3", "4,9"), [{"repeats": [2, 3]}]),
    ],
)
def test_call_arguments_follow_from_the_shapes(cli, op, fitting, calls):
    (timing,) = preload(written(**{op: [fitting]}))._timings
    assert list(timing.trial.calls) == calls


@pytest.mark.parametrize(
    ("op", "faulty", "reason"),
    [
        ("Rotate", entry("5,4,3", "5,3,4"), "uint8 {4,5,3} or uint8 {5,4,3}, not uint8 {5,3,4}"),
        ("Transpose", entry("2,3", "2,2"), "no rearrangement"),
        ("Tile", entry("2,3", "4,7"), "not uint8 {4,7}"),
        ("Tile", entry("2,3", "6"), "not uint8 {6}"),
        ("Split", entry("4,4,3", "4,4,1;4,4,1"), "each of 3 channels, not 2"),
        ("Reduce", entry("4,5,3", "4,5"), "not uint8 {4,5}"),
        ("Add", entry("4;4", "4;4"), "one output, not 2"),
        ("Add", entry("4,4;4,1", "4,4"), "nothing is broadcast"),
        ("Abs", entry("4", "4", output_type="float"), "not float32 {4}"),
        ("Abs", entry("4", "4", "float32"), "Write 'float'"),
        ("Abs", entry("4", "4", "FLOAT16"), "Did you mean 'float16'"),
        ("Abs", entry("4x4", "4x4"), "not positive integers"),
        ("Abs", entry("0", "0"), "not positive integers"),
        ("Abs", entry("[4]", "4"), "may not contain '['"),
        ("Abs", entry("4", "4", input_shape=[4]), "must be a string"),
        ("Abs", entry("4", "4", note="x"), "unknown key 'note'"),
        ("Abs", entry("99999,99999", "99999,99999"), "limit of 1 GiB"),
        ("Abs", entry("4", "4", **attributes("scale", "float", "1")), "takes no attributes"),
        ("Abs", None, "must be an object"),
        ("Compare", entry("4;4", "4"), "needs the attribute operation"),
        ("ScaleAdd", entry("4;4", "4", **attributes("scale", "double", "1")), "attr_type 'float'"),
        ("ScaleAdd", entry("4;4", "4", **attributes("scale", "float", "1,5")), "a number"),
    ],
)
def test_a_faulty_entry_is_skipped_with_the_reason(cli, op, faulty, reason):
    result = cli("preload", written(Sort=GOOD["Sort"], **{op: [faulty]}), "--json")
    (skipped,) = result.json["skipped"]
    assert (result.code, result.json["loaded"], skipped["op"]) == (0, 1, op)
    assert reason in skipped["reason"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        (" " * (5 << 20), "over 4 MiB"),
        ('{"Operations": {}}', "must be an array"),
        ('{"Operations": [], "Operations": []}', "'Operations' 2 times"),
        (json.dumps({"Operations": [{"name": "Add", "preload_list": []}] * 2}), "repeats 'Add'"),
    ],
    ids=range(6),
)
def test_a_faulty_file_is_refused(cli, content, words):
    Path("ops.json").write_text(content)
    cli("preload", "ops.json").assert_refused("ops.json", words)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved(cli, encoding):
    file = Path(written(**GOOD))
    file.write_text(file.read_text(), encoding)
    assert preload(file).to_dict()["loaded"] == 2


def test_damaged_files_give_a_result_or_a_refusal(cli):
    file, outcomes = Path(written(**GOOD)), set()
    for content in mutations(file.read_bytes(), 400):
        file.write_bytes(content)
        try:
            outcomes.add(preload(file).to_dict()["loaded"])
        except UserError:
            outcomes.add("refused")
    assert outcomes >= {1, "refused"}


def test_threads_warm_this_process(cli, monkeypatch, caplog):
    ran = []
    monkeypatch.setattr(Trial, "run", lambda trial: ran.append(trial.op))
    open_executor(Placement(preload=written(**GOOD, Sum=[]))).close()
    assert ran == ["Rotate", "Sort"]
    assert "Sum in ops.json is skipped" in caplog.text


def test_every_worker_is_warmed_late_joiners_too(cli):
    def compiled_loops():
        from tensortap.ops.kernels import tiles

        return len(tiles._transpose_planes.signatures)

    with closing(open_executor(Placement(threads=1, workers=1))) as executor:
        client = executor.client
        assert list(client.run(compiled_loops).values()) == [0]
        open_executor(Placement(client=client, preload=written(**GOOD))).close()
        assert list(client.run(compiled_loops).values()) == [1]
        client.cluster.scale(2)
        client.wait_for_workers(2, timeout=120)
        # A worker takes its first task only once it is warm.
        tasks = [client.submit(compiled_loops, workers=[w], pure=False) for w in client.nthreads()]
        assert client.gather(tasks) == [1, 1]
