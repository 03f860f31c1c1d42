"""Kernels with ONNX semantics, their block rules, and number formats."""
