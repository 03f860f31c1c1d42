"""Writes an ONNX model in mixed precision."""
