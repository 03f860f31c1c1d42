"""Writes msprof tables for tests and benchmarks."""

import csv
import io

HEADER = [
    *("Device_id", "Infer ID", "Op Name", "OP Type", "Task Type"),
    *("Task Start Time(us)", "Task Duration(us)"),
    *("Input Shapes", "Input Data Types", "Input Formats"),
    *("Output Shapes", "Output Data Types", "Output Formats"),
]
_PLAIN, _HEAVY = ("1,32,8,8", "NCHW"), ("1,2,8,8,16", "NC1HWC0")
_FLAT, _MATRIX = ("32,64", "FORMAT_ND"), ("4,2,16,16", "FRACTAL_NZ")
_SCORES = ("32,1,64", "FORMAT_ND")
# One inference, with a conversion of each category: name, type, microseconds, input, output.
TASKS = [
    ("trans_TransData_0", "TransData", 10.5, _PLAIN, _HEAVY),
    ("conv_a", "Conv2D", 1234.5, _HEAVY, _HEAVY),
    ("trans_TransData_1", "TransData", 20.125, _HEAVY, _PLAIN),
    ("norm", "InstanceNorm", 30, _PLAIN, _PLAIN),
    ("trans_TransData_2", "TransData", 11, _PLAIN, _HEAVY),
    ("trans_TransData_2_MemSet", "MemSet", 1, None, None),
    ("conv_b", "Conv2D", 578.875, _HEAVY, _HEAVY),
    ("trans_TransData_3", "TransData", 12, _HEAVY, _PLAIN),
    ("trans_TransData_4", "TransData", 13, _FLAT, _MATRIX),
    ("trans_TransData_9/product", "MatMulV2", 70, _MATRIX, _MATRIX),
    ("trans_TransData_5", "TransData", 14, _MATRIX, _FLAT),
    ("scores", "LogSoftmaxV2", 5, _SCORES, _SCORES),
    ("hcom_allReduce__1_0_1", "hcom_allReduce_", 9000, None, None),
]
TOTAL_US, TRANSDATA_US = 2000, 80.625


def task_rows(device=0, iteration=1):
    def cells(operand):
        return [f'"{operand[0]}"', "FLOAT16", operand[1]] if operand else ["N/A"] * 3

    for at, (name, op, duration, source, result) in enumerate(TASKS):
        core = "HCCL" if op.startswith("hcom") else "AI_CORE"
        start = f"{1784291623120383 + (iteration * len(TASKS) + at) * 10_000}.951\t"
        task = [str(device), str(iteration), name, op, core, start, str(duration)]
        yield task + cells(source) + cells(result)


def as_csv(rows, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


def write_iterations(path, count):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(HEADER)
        for iteration in range(count):
            writer.writerows(task_rows(iteration=iteration))
    return path
