"""Readers of model formats. Each gives a `Graph` of primitives with ONNX semantics."""
