"""Builds models with QuantizeLinear and DequantizeLinear, as quantizers write them."""

import json

import ml_dtypes
import numpy as np

from support import Random, f32, parse

FLOAT8 = ml_dtypes.float8_e4m3fn


class Quantized:
    """Each method adds nodes, and returns the name of their result. Activations have this type and zero point."""

    def __init__(self, dtype=np.int8, zero=0):
        self.dtype, self.zero = dtype, zero
        self.random, self.nodes, self.weights, self.inputs = Random(3), [], {}, {}

    def constant(self, array):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(array)
        return name

    def op(self, operator, *inputs):
        self.nodes.append(f"t{len(self.nodes)} = {operator}({', '.join(inputs)})")
        return f"t{len(self.nodes) - 1}"

    def _step(self, reach):
        return self.constant(f32(reach / (448 if self.dtype is FLOAT8 else 127))), self.constant(self.dtype(self.zero))

    def input(self, *shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = shape
        return name

    def steps(self, x, reach=4.0):
        return self.op("QuantizeLinear", x, *self._step(reach))

    def rounded(self, x, reach=4.0):
        return self.op("DequantizeLinear", self.steps(x, reach), *self._step(reach))

    def filters(self, shape, axis=0, dtype=None, centred=True):
        """Dequantized weights with a scale for each place along `axis`, which keep their input's variance."""
        dtype = dtype or (FLOAT8 if self.dtype is FLOAT8 else np.int8)
        count, middle = shape[axis], 128 if dtype is np.uint8 else 0
        steps = (self.random.ints(-127, 128, *shape) + middle).astype(np.float32).astype(dtype)
        scales = self.random.between(0.5, 1.5, count) / f32(74 * (np.prod(shape) / count) ** 0.5)
        zeros = (middle + (0 if centred else 1) * self.random.ints(-9, 10, count)).astype(np.float32).astype(dtype)
        return self.op(f"DequantizeLinear<axis={axis}>", *map(self.constant, (steps, scales, zeros)))

    def conv(self, x, channels, filters, taps=3, stride=1, pad=None, groups=1, **options):
        pad = taps // 2 if pad is None else pad
        weights = self.filters((filters, channels // groups, taps, taps), **options)
        operator = f"Conv<pads=[{pad},{pad},{pad},{pad}], strides=[{stride},{stride}], group={groups}>"
        return self.op(operator, x, weights, self.constant(self.random.floats(filters)))

    def dense(self, x, depth, columns, **options):
        product = self.op("MatMul", x, self.filters((depth, columns), 1, **options))
        return self.op("Add", product, self.constant(self.random.floats(columns)))

    def model(self, *outputs):
        inputs = ", ".join(f"float[{','.join(map(str, shape))}] {name}" for name, shape in self.inputs.items())
        ports = ", ".join(f"float[] {name}" for name in outputs)
        return parse(21, f"({inputs}) => ({ports}) {{ {' '.join(self.nodes)} }}", **self.weights)

    def feed(self, **sizes):
        random = Random(0)
        return {name: random.floats(*(sizes.get(axis, axis) for axis in shape)) for name, shape in self.inputs.items()}


def groups_of(engine):
    return [group for group in json.loads(engine.describe("json"))["groups"] if not group["per_shape"]]


def product_types(engine):
    return [group["dtype"] for group in groups_of(engine) if group["operation"].startswith(("conv", "matmul"))]
