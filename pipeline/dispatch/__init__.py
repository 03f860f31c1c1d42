"""From a node to its kernel: ours, a plugin's, or `onnx.reference`."""
