"""Reading msprof's exports, as written and as people save them."""

import csv
import random
import sqlite3
from contextlib import closing

import pytest

from tensortap import UserError
from tensortap.workflows.transdata.command import transdata
from tests.support.outside import data_file
from tests.support.profiles import HEADER, TOTAL_US, TRANSDATA_US, as_csv, task_rows

ROWS = list(task_rows())
START, DURATION = HEADER.index("Task Start Time(us)"), HEADER.index("Task Duration(us)")
STATISTIC = "OP Type,Core Type,Count,Total Time(us)\nConv2D,AI_CORE,4,75\n"
STATISTIC += "TransData,AI_CORE,3,20\nTransData_1f_high_performance_2,AI_VECTOR_CORE,2,5\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "profile.csv").write_bytes(text.encode())
        return transdata(tmp_path / "profile.csv").to_dict()

    return read


def with_durations(spell):
    return [[*r[:DURATION], spell(float(r[DURATION])), *r[DURATION + 1 :]] for r in ROWS]


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def write_database(path):
    columns = "name, opType, taskType, inputShapes, inputDataTypes, inputFormats, "
    columns += "outputShapes, outputDataTypes, outputFormats"
    ids = {text: at for at, text in enumerate(sorted({cell for row in ROWS for cell in row}))}
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE STRING_IDS (value, id)")
        database.execute("CREATE TABLE TASK (globalTaskId, deviceId, startNs, endNs)")
        database.execute(f"CREATE TABLE COMPUTE_TASK_INFO (globalTaskId, {columns})")
        database.executemany("INSERT INTO STRING_IDS VALUES (?, ?)", ids.items())
        for at, row in enumerate(ROWS):
            start, strings = 10**18 + at * 10**7, [ids[c] for c in row[2:5] + row[DURATION + 1 :]]
            end = start + round(float(row[DURATION]) * 1000)
            database.execute("INSERT INTO TASK VALUES (?, 0, ?, ?)", (at, start, end))
            database.execute(f"INSERT INTO COMPUTE_TASK_INFO VALUES (?{', ?' * 9})", (at, *strings))
    return path


def test_real_profiles_have_their_recorded_totals():
    folder = data_file("ascend/profiles")
    with (folder / "SOURCES.tsv").open() as file:
        sources = list(csv.DictReader(file, delimiter="\t"))
    assert sources
    for source in sources:
        summary = transdata(folder / source["file"]).to_dict()
        percent = source["note"].partition("without them ")[2].rstrip("%") or source["percent"]
        count = source["note"].partition("Count=")[2] or source["transdata_rows"]
        assert (f"{summary['percent']:f}", summary["count"]) == (percent, int(count)), source
        assert summary["transdata_us"] == float(source["transdata_duration_us"])
        if "op_statistic" not in source["file"] and "level0" not in source["file"]:
            shares = (category["percent"] for category in summary["categories"].values())
            assert sum(shares) == pytest.approx(summary["percent"], abs=1e-9)


SAVED = {
    "a byte order mark and CRLF": "\ufeff" + as_csv(ROWS, lineterminator="\r\n"),
    "CR alone": as_csv(ROWS, lineterminator="\r"),
    "semicolons and decimal commas": as_csv(with_durations(german), delimiter=";"),
    "quoted decimal commas": as_csv(with_durations(german)),
    "grouped thousands": as_csv(with_durations("{:,}".format)),
    "exponents": as_csv(with_durations("{:E}".format)),
    "tabs": as_csv(ROWS, delimiter="\t"),
    "everything quoted": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "other letter case": as_csv(
        [[*r[:3], *map(str.lower, r[3:])] for r in ROWS], [h.upper() for h in HEADER]
    )
    .replace("conv2d", "Conv2D")
    .replace("matmulv2", "MatMulV2")
    .replace("instancenorm", "InstanceNorm"),
    "a title": 'Profile of the 7" panel, by name;\n,,,\n\n' + as_csv(ROWS),
    "wide brackets": as_csv(ROWS).replace("(us)", "\uff08\u00b5s\uff09"),
    "empty rows": as_csv(ROWS).replace("\n", "\n\n,,,,\n"),
    "an empty first column": as_csv([["", *row] for row in ROWS], ["", *HEADER]),
    "reversed columns": as_csv([row[::-1] for row in ROWS], HEADER[::-1]),
    "sorted by duration": as_csv(sorted(ROWS, key=lambda row: float(row[DURATION]))),
    "rounded starts": as_csv([[*r[:START], "1.78429E+15", *r[START + 1 :]] for r in ROWS]),
    "a row of totals": as_csv([*ROWS, ["", "", "Total", "", "", "", "11000"]]),
    "two slices joined": as_csv(ROWS[:3]) + as_csv(ROWS[3:]),
    "kernel_details' headings": as_csv(
        ROWS,
        [
            "Device_id",
            "Step Id",
            "Name",
            "Type",
            "Accelerator Core",
            "Start Time(us)",
            "Duration(us)",
            *HEADER[7:],
        ],
    ),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, how):
    assert read(SAVED[how]) == read(as_csv(ROWS))


def test_durations_have_the_unit_of_their_heading(read):
    assert read(as_csv(ROWS).replace("Duration(us)", "Duration (ms)"))["total_us"] == TOTAL_US * 1e3


def test_three_decimals_after_a_comma_need_semicolons(read):
    assert read("Name;Duration(us)\nConv1;1,250\n")["total_us"] == 1.25
    with pytest.raises(UserError, match=r"row 2, column 'Duration\(us\)'.*'1,250'"):
        read('Name,Duration(us)\nConv1,"1,250"\n')


@pytest.mark.parametrize("cell", ["fast", "", "N/A", "nan", "inf", "-3", "1e999", "1_0", "12,5"])
def test_an_unreadable_duration_is_refused_with_its_place(cli, tmp_path, cell):
    rows = [list(row) for row in ROWS]
    rows[3][DURATION] = cell
    (tmp_path / "p.csv").write_text("A title\n\n" + as_csv(rows))
    cli("transdata", "p.csv").assert_refused("p.csv, row 7, column 'Task Duration(us)'", cell)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no column 'Task Duration(us)'"),
        (b"name,age\nA,3\n", "row 1 has no column"),
        (b"\x89PNG\0" * 100_000, "not an msprof profile"),
        (as_csv(ROWS).encode("utf-16"), "UTF-8"),
        (as_csv([]).encode(), "no compute tasks"),
        (b"Name,Duration(us),Duration(us)\na,1,2\n", "repeats"),
        (b"Name,Duration(us)\na,1,5\n", "row 2: there are 3 cells"),
        (b"Name,Duration(us)\na,1\n,1\n", "row 3, column 'Name'"),
        (b"Name,Type,Duration(us)\na,b,1\na,b", "row 3, column 'Duration(us)'"),
        (b"Name,Duration(us),Type\na,1,b\na,12", "row 3, column 'Type'"),
        (f"{STATISTIC}Summe,,9,100\n".encode(), "row 5, column 'Core Type'"),
        (b'Name,Duration(us),Note\na,1,"open\nb,2,x\n', "quotes"),
        (b"SQLite format 3\0" + bytes(200), "database"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_profile_is_refused(cli, tmp_path, content, words):
    (tmp_path / "p.csv").write_bytes(content)
    cli("transdata", "p.csv").assert_refused("p.csv", words)


def test_a_missing_file_and_an_empty_folder_are_refused(cli):
    cli("transdata", "absent.csv").assert_refused("absent.csv", "No such file")
    cli("transdata", ".").assert_refused("op_summary", "msprof --export=on")


def test_devices_and_iterations_are_followed_apart(read):
    runs = [task_rows(device, iteration) for device in (0, 1) for iteration in (1, 2)]
    once, mixed = (
        read(as_csv(ROWS)),
        read(as_csv([r for at in zip(*runs, strict=True) for r in at])),
    )
    assert mixed["conversions"] == once["conversions"] * 4
    assert (mixed["total_us"], mixed["percent"]) == (4 * TOTAL_US, once["percent"])


def test_the_database_gives_what_the_table_does(read, tmp_path):
    assert transdata(write_database(tmp_path / "a #1?.db")).to_dict() == read(as_csv(ROWS))


def test_tables_without_formats_give_totals(read):
    level_0 = read(
        as_csv([[r[2], "N/A", r[DURATION]] for r in ROWS], ["Name", "Type", "Duration(us)"])
    )
    assert (level_0["total_us"], level_0["transdata_us"]) == (TOTAL_US, TRANSDATA_US)
    statistic = read(STATISTIC)
    assert (statistic["percent"], statistic["count"], statistic["conversions"]) == (25, 5, [])
    assert level_0["categories"] == statistic["categories"] == {}


def test_a_folder_counts_each_task_once(read, tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    once, run = read(as_csv(ROWS)), "all/rank0/PROF_1"
    new = f"{run}/mindstudio_profiler_output"
    write(f"{new}/op_statistic_20260101000000.csv", STATISTIC)
    assert transdata(tmp_path / run).to_dict()["percent"] == 25
    write_database(tmp_path / run / "msprof_20260101000000.db")
    assert transdata(tmp_path / run).to_dict() == once
    write(f"{run}/device_0/summary/op_summary_0_1_1_20260101000000.csv", as_csv(ROWS))
    assert transdata(tmp_path / run).to_dict() == once
    for number, row in enumerate(ROWS):
        for exported in (20260101000000, 20260102000000):
            write(f"{new}/op_summary_slice_{number}_{exported + number}.csv", as_csv([row]))
    assert transdata(tmp_path / run).to_dict() == once
    for rank in (0, 1):
        write(f"all/rank{rank}/ASCEND_PROFILER_OUTPUT/kernel_details.csv", as_csv(ROWS))
    assert transdata(tmp_path / "all").to_dict()["conversions"] == once["conversions"] * 2


@pytest.mark.parametrize("other", ["msproftx.db", "host/sqlite/msproftx.db", "msprof_tx_1.db"])
def test_databases_without_tasks_are_left_out_of_a_folder(read, tmp_path, other):
    run = tmp_path / "PROF_1"
    (run / other).parent.mkdir(parents=True)
    with closing(sqlite3.connect(run / other)) as database:
        database.execute("CREATE TABLE MsprofTx (pid, tid, message)")
    (run / "op_statistic_1.csv").write_text(STATISTIC)
    assert transdata(run).to_dict()["percent"] == 25
    write_database(run / "msprof_1.db")
    assert transdata(run).to_dict() == read(as_csv(ROWS))
    (run / "msprof_2.db").write_bytes((run / "msprof_1.db").read_bytes()[:200])
    with pytest.raises(UserError, match=r"msprof_2\.db cannot be read"):
        transdata(run)


@pytest.mark.parametrize("kind", ["csv", "db"])
def test_a_damaged_export_gives_a_result_or_a_refusal(tmp_path, kind):
    path, chance, outcomes = tmp_path / f"p.{kind}", random.Random(0), set()
    whole = as_csv(ROWS).encode() if kind == "csv" else write_database(path).read_bytes()
    places = [at for at, byte in enumerate(whole) if byte]
    for _ in range(300):
        damaged = bytearray(whole)
        for at in chance.sample(places, chance.randint(1, 6)):
            damaged[at] = chance.choice(b'",;\n\0\xff-9e ')
        path.write_bytes(damaged[: chance.choice([None, None, chance.choice(places)])])
        try:
            assert 0 <= transdata(path).to_dict()["percent"] <= 100
            outcomes.add("read")
        except UserError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("at", [0, len(ROWS)], ids=["first", "last"])
@pytest.mark.parametrize("columns", [range(len(HEADER)), [2, 3, DURATION]], ids=["all", "three"])
def test_a_row_of_sums_is_never_a_task(read, columns, at):
    def with_row(label):
        sums = [{2: label, DURATION: TOTAL_US}.get(column, "") for column in range(len(HEADER))]
        header, *rows = ([r[c] for c in columns] for r in (HEADER, *ROWS[:at], sums, *ROWS[at:]))
        return read(as_csv(rows, header))

    assert with_row("合计")["total_us"] == TOTAL_US
    with pytest.raises(UserError, match=f"row {at + 2}, .* is empty"):
        with_row("Sum")


@pytest.mark.parametrize(
    ("table", "count"),
    [
        ("OP Type,Count,Total Time(us)\nTransData,57.000,20.5\n", 57),
        ('OP Type,Count,Total Time(us)\nTransData,"57,000",20.5\n', 57_000),
        ("OP Type;Count;Total Time(us)\nTransData;57,000;20,5\n", 57),
        ("OP Type;Count;Total Time(us)\nTransData;57.000;20\n", 57_000),
    ],
)
def test_a_count_has_the_decimal_mark_of_its_row(read, table, count):
    assert read(table)["count"] == count


@pytest.mark.parametrize(("start", "words"), [("1.78429E+15", "rounded"), ("", "by duration")])
def test_an_order_that_cannot_be_restored_gets_a_warning(read, caplog, start, words):
    by_duration = sorted(ROWS, key=lambda row: float(row[DURATION]))
    read(as_csv(by_duration))
    assert not caplog.text
    read(as_csv([[*row[:START], start, *row[START + 1 :]] for row in by_duration]))
    assert words in caplog.text
