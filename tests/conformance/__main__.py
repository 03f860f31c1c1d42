"""Prints the counts of docs/operators.md: python -m tests.conformance"""

import onnx

from tests.conformance.cases import WAYS, node_cases, run_case

results = [[run_case(case, *way) for way in WAYS.values()] for case in node_cases().values()]
passed = [ways for ways in results if not any(result.failure for result in ways)]
print(f"onnx {onnx.__version__}: {len(passed)} of {len(results)} node cases pass in every way")
print(sum(all(result.native for result in ways) for ways in passed), "on own kernels alone")
print(sum(any(result.split for result in ways) for ways in passed), "with a tensor in blocks")
