"""ONNX Runtime's own operators, each as a layer of primitives."""
