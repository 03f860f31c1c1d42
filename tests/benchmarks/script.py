"""What people write without tensortap: python script.py MODEL INPUT SHAPE"""

import sys

import numpy as np
import onnx
import onnxruntime


def figures(runtime, feeds):
    """Of every output, in NumPy, in the tensor's own float32."""
    found = []
    for tensor in runtime.run(None, feeds):
        x = tensor.ravel()
        growth = (np.diff(x) / (x[:-1] + 1e-5)).sum() / x.size
        found.append((x.mean(), x.std(), x.min(), x.max(), np.isfinite(x).sum(), growth))
    return found


def main(path, name, shape):
    model, options = onnx.load(path), onnxruntime.SessionOptions()
    written = {x for node in model.graph.node if node.op_type != "Constant" for x in node.output}
    hidden = written - {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=x) for x in sorted(hidden))
    options.intra_op_num_threads = 2
    runtime = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for row in figures(runtime, {name: np.ones([*map(int, shape.split(","))], np.float32)}):
        print(*row)


if __name__ == "__main__":
    main(*sys.argv[1:])
