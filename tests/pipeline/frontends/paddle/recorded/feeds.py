"""The seeded inputs of one case."""

import numpy as np
import paddle


class Feeds:
    """Each call declares an input, with an open first dimension, and keeps its values."""

    def __init__(self):
        self.variables, self.arrays = [], {}

    def __call__(self, *shape, low=-3, high=3, lod=()):
        random = np.random.default_rng(len(self.variables))
        return self.of(random.uniform(low, high, shape).astype(np.float32), lod)

    def ints(self, *shape, low=0, high=3, lod=()):
        return self.of(np.random.default_rng(len(self.variables)).integers(low, high, shape), lod)

    def flags(self, *shape):
        return self.of(np.random.default_rng(len(self.variables)).random(shape) < 0.5)

    def of(self, values, lod=(), dtype=None, fixed=False):
        name, values = f"in{len(self.variables)}", np.asarray(values, dtype)
        shape = values.shape if fixed or not values.ndim else (-1, *values.shape[1:])
        self.variables.append(paddle.static.data(name, shape, values.dtype.name, len(lod)))
        self.arrays[name] = values
        self.arrays |= {f"{name}@lod{level}": np.array(part) for level, part in enumerate(lod)}
        return self.variables[-1]

    def setting(self, values):
        """A shape or the like that is known only when the model runs."""
        return self.of(values, dtype=np.int32, fixed=True)

    def weight(self, *shape, low=-1, high=1):
        values = np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)
        initial = paddle.nn.initializer.Assign(values)
        return paddle.create_parameter(shape, "float32", default_initializer=initial)

    def tensors(self):
        return {variable.name: self._tensor(variable.name) for variable in self.variables}

    def _tensor(self, name):
        lod = [part.tolist() for key, part in self.arrays.items() if key.startswith(f"{name}@")]
        if not lod:
            return self.arrays[name]
        tensor = paddle.base.core.LoDTensor()
        tensor.set(self.arrays[name], paddle.CPUPlace())
        tensor.set_lod(lod)
        return tensor
