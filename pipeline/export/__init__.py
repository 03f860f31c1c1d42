"""The one writer: any graph, with any numerics, as an ONNX model."""
