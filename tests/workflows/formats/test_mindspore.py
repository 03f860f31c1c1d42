import csv
import json

import pytest

import tensortap

PLAIN, BLOCKED = ("DefaultFormat", "8,3,16,16"), ("NC1HWC0", "8,1,16,16,16")
# Out of order, as MindSpore lists them: task, name, input, output and milliseconds.
KERNELS = [
    (12, "Default/conv1/Conv2D-op2", BLOCKED, BLOCKED, "0.06"),
    (11, "Default/TransData-op1", PLAIN, BLOCKED, "0.015"),
    (13, "Default/TransData-op3", BLOCKED, PLAIN, "0.005"),
    (14, "Default/Softmax-op4", PLAIN, PLAIN, "0.02"),
]


def write(path, rows, title=(), **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **dialect).writerows([*title, *rows])
    return path


def profile(folder, word="op", **how):
    def info(*tensors):
        named = zip(("input_0", "output_0"), tensors, strict=True)
        return json.dumps(
            {
                k: {"format": f, "data_type": "NUMBER_TYPE_FLOAT16", "shape": s}
                for k, (f, s) in named
            }
        )

    header = ["task_id", "stream_id", f"full_{word}_name", f"{word}_type", "op_info"]
    rows = [
        [n, 0, name, name.split("/")[-1].split("-")[0], info(x, y)] for n, name, x, y, _ in KERNELS
    ]
    write(folder / "framework_raw_0.csv", [header, *rows], **how)
    times = [[f"full_{word}_name", "execution_time"], *([k[1], k[4]] for k in KERNELS)]
    return write(folder / "aicore_intermediate_0_detail.csv", times, **how)


@pytest.mark.parametrize(
    "how", [{}, {"word": "kernel"}, {"delimiter": ";", "title": [["LeNet"], []]}]
)
def test_either_table_or_their_folder_gives_the_conversions(cli, tmp_path, how):
    detail = profile(tmp_path, **how)
    found = [
        tensortap.transdata(x).to_dict()
        for x in (detail, tmp_path / "framework_raw_0.csv", tmp_path)
    ]
    assert found[0] == found[1] == found[2]
    text = cli("transdata", detail).out
    assert "20.000000(us), accounted for 20.000000%" in text
    assert "NC1HWC0" in json.dumps(found[0])


def test_times_alone_and_totals_alone(cli, tmp_path):
    detail = profile(tmp_path)
    (tmp_path / "framework_raw_0.csv").unlink()
    rows = [["op_type", "total_time", "execution_frequency", "percent"], ["TransData", 0.02, 2, 20]]
    totals = write(tmp_path / "aicore_intermediate_0_type.csv", [*rows, ["Conv2D", 0.08, 1, 80]])
    for table in (detail, totals):
        assert "20.000000(us), accounted for 20.000000%" in cli("transdata", table).out


def test_damaged_tables_are_refused(cli, tmp_path):
    detail, framework = profile(tmp_path), tmp_path / "framework_raw_0.csv"
    framework.write_text(framework.read_text().replace("shape", "size", 1))
    cli("transdata", detail).assert_refused("framework_raw_0.csv, row 2", "op_info")
    profile(tmp_path).write_text("full_op_name,execution_time\na,fast\n")
    cli("transdata", detail).assert_refused("row 2", "'fast'")
    detail.write_text("full_op_name,execution_time\na,0,5\n")
    cli("transdata", detail).assert_refused("row 2")
    detail.unlink()
    cli("transdata", framework).assert_refused("no times", detail.name)
