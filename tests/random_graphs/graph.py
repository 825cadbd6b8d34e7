"""A random ONNX graph under construction, which is valid at each of several input shapes.

Nothing here is symbolic. A `Dim` holds an axis's length in every run, and a step may join two axes if they agree in all
of them, so graphs hold equalities that no compiler can prove, as real ones do.
"""

import contextlib
import math
import operator
import random
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

RUNS = 3
OPSET = 21
MOST_ELEMENTS = 40_000
MOST_AXES = 6


class UnfitError(Exception):
    """A step does not suit the tensors that it drew, and is undone."""


def need(condition):
    if not condition:
        raise UnfitError


def _each_run(function):
    return lambda self, other: self.map(function, other)


class Dim(tuple):
    def __new__(cls, lengths):
        return super().__new__(cls, [lengths] * RUNS if isinstance(lengths, int) else lengths)

    def map(self, function, *others):
        return Dim(map(function, self, *map(Dim, others)))

    @property
    def fixed(self):
        """The length, if it is the same in every run."""
        return self[0] if min(self) == max(self) else None

    __add__ = __radd__ = _each_run(operator.add)
    __mul__ = __rmul__ = _each_run(operator.mul)
    __sub__ = _each_run(operator.sub)
    __floordiv__ = _each_run(operator.floordiv)


ONE = Dim(1)


def product(dims):
    return math.prod(dims, start=ONE)


def broadcast(*shapes):
    rank = max(map(len, shapes))
    padded = [(ONE,) * (rank - len(shape)) + tuple(shape) for shape in shapes]

    def join(*lengths):
        others = set(lengths) - {1}
        need(len(others) <= 1)
        return max(others, default=1)

    return tuple(first.map(join, *rest) for first, *rest in zip(*padded, strict=True))


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: tuple
    dtype: type = np.float32
    # Whether every correct engine gives the very same values. Only such tensors are compared, rounded or sorted.
    exact: bool = False
    # Roughly how large the elements are. Steps keep it small, so that rounding errors do not grow.
    size: float = 1.0

    @property
    def rank(self):
        return len(self.shape)


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declare(tensor):
    return helper.make_tensor_value_info(tensor.name, element_type(tensor.dtype), [None] * tensor.rank)


class Graph(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.data = np.random.RandomState(seed)
        self.nodes, self.weights, self.inputs = [], [], []
        self.feeds = {}  # by input name, an array for each run
        self.tensors = []  # what later steps may use
        self.names = 0
        self.depth = 0  # of control flow
        self.step_weights = None
        self.empty_runs = set()  # those in which a tensor may have no elements
        self.symbols = [self._new_symbol() for _ in range(3)]

    def _new_symbol(self):
        lengths = self.choice([(0, 1, 2, 3, 5), (1, 1, 2, 3, 4), (2, 3, 4, 6, 8), (4, 7, 8, 12, 17), (5, 9, 16, 33)])
        return Dim(self.choices(lengths, k=RUNS))

    def chance(self, probability):
        return self.random() < probability

    def name(self, prefix="t"):
        self.names += 1
        return f"{prefix}{self.names}"

    def dim(self):
        return self.choice(self.symbols) if self.chance(0.5) else self.fixed_dim()

    def fixed_dim(self):
        return Dim(self.choice([1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 8, 12, 16, 19, 32, 32, 64, 70]))

    def spell(self, axis, rank):
        return axis - rank if self.chance(0.4) else axis

    def subset(self, count, least=1):
        need(count >= least)
        return sorted(self.sample(range(count), self.randint(least, count)))

    # ---- Leaves

    def _values(self, shape, dtype):
        """Floats are small multiples of 1/16, which even bfloat16 holds exactly."""
        if dtype is np.bool_:
            return np.asarray(self.data.rand(*shape) < 0.6)
        numbers = self.data.randint(-32, 33, shape)
        return np.asarray(numbers / 16 if dtype is np.float32 else numbers // 4, dtype)

    def _check(self, shape):
        need(len(shape) <= MOST_AXES and all(min(dim) >= 0 for dim in shape))
        need(max(product(dim.map(max, 1) for dim in shape)) <= MOST_ELEMENTS)
        self.empty_runs |= {run for run, count in enumerate(product(shape)) if not count}

    def _declared(self, dim):
        if dim.fixed is not None and self.chance(0.9):
            return dim.fixed
        shared_name = "n" + "_".join(map(str, dim))
        return self.choice([shared_name] * 4 + [self.name("axis"), None])

    def input(self, shape, dtype=np.float32, values=None):
        """`values` makes the array from the run's number and shape."""
        self._check(shape)
        name, shapes = self.name("x"), [tuple(dim[run] for dim in shape) for run in range(RUNS)]
        self.feeds[name] = [
            np.asarray(values(run, dims), dtype) if values else self._values(dims, dtype)
            for run, dims in enumerate(shapes)
        ]
        self.inputs.append(helper.make_tensor_value_info(name, element_type(dtype), list(map(self._declared, shape))))
        return Tensor(name, tuple(shape), dtype, exact=True)

    def constant(self, value, dtype=np.float32, exact=False):
        array = np.asarray(value, dtype)
        self.weights.append(numpy_helper.from_array(array, self.name("w")))
        return Tensor(self.weights[-1].name, tuple(map(Dim, array.shape)), dtype, exact or dtype is not np.float32)

    def ints(self, value):
        return self.constant(value, np.int64)

    def weight(self, shape, scale=1.0, dtype=np.float32):
        need(all(dim.fixed is not None for dim in shape))
        self._check(shape)
        values = self._values([dim.fixed for dim in shape], dtype)
        return self.constant(values if scale == 1 else values * scale, dtype, exact=scale == 1)

    def leaf(self, shape, dtype=np.float32):
        if all(dim.fixed is not None for dim in shape) and self.chance(0.7):
            return self.weight(shape, dtype=dtype)
        return self.input(shape, dtype)

    # ---- Nodes

    def node(self, op, inputs, count=1, **attributes):
        outputs = [self.name() for _ in range(count)]
        names = [tensor.name if tensor else "" for tensor in inputs]
        self.nodes.append(helper.make_node(op, names, outputs, f"{op}_{outputs[0]}", **attributes))
        return outputs

    def result(self, name, shape, dtype=np.float32, exact=False, size=1.0):
        self._check(shape)
        self.tensors.append(Tensor(name, tuple(shape), dtype, exact or dtype is not np.float32, size))
        return self.tensors[-1]

    def op(self, op, *inputs, shape=None, dtype=None, exact=False, size=None, **attributes):
        """Unless told otherwise, the result is like the first input, and as large as the largest of that type.

        `exact` says that the operator does not round.
        """
        (name,) = self.node(op, inputs, **attributes)
        dtype, given = dtype or inputs[0].dtype, list(filter(None, inputs))
        size = size or max((x.size for x in given if x.dtype is dtype), default=1.0)
        exact = exact and all(x.exact for x in given)
        return self.result(name, inputs[0].shape if shape is None else shape, dtype, exact, size)

    def view(self, op, *inputs, shape, **attributes):
        return self.op(op, *inputs, shape=shape, exact=True, **attributes)

    def binary(self, op, a, b, **options):
        if op in ("Add", "Mul", "Min", "Max") and self.chance(0.5):
            a, b = b, a
        return self.op(op, a, b, shape=broadcast(a.shape, b.shape), **options)

    def transpose(self, x, order):
        return self.view("Transpose", x, shape=[x.shape[axis] for axis in order], perm=order)

    def cast(self, x, dtype, size=None):
        return self.op("Cast", x, dtype=dtype, exact=True, size=size or x.size, to=element_type(dtype))

    @contextlib.contextmanager
    def hidden(self):
        """Later steps do not see the tensors that are made inside."""
        count = len(self.tensors)
        yield
        del self.tensors[count:]

    @contextlib.contextmanager
    def body(self):
        """Yields the list of the nodes that are made inside."""
        outer, self.nodes = self.nodes, []
        self.depth += 1
        try:
            with self.hidden():
                yield self.nodes
        finally:
            self.nodes = outer
            self.depth -= 1

    # ---- Shape arithmetic, as exporters write it

    def length(self, dim):
        """A vector of one element. A list of dims stands for their product."""
        if isinstance(dim, list):
            first, *rest = map(self.length, dim or [ONE])
            with self.hidden():
                for factor in rest:
                    first = self.op("Mul", first, factor)
            return first
        if isinstance(dim, int):
            return self.ints([dim])
        owners = [(x, axis) for x in self.tensors for axis in range(x.rank) if x.shape[axis] == dim]
        if dim.fixed is not None and (not owners or self.chance(0.7)):
            return self.ints([dim.fixed])
        if not owners and self.chance(0.3):  # a length that has to be read back from the device
            with self.hidden():
                return self.cast(self.input([ONE], values=lambda run, _: [dim[run]]), np.int64)
        if not owners:
            return self.input([ONE], np.int64, lambda run, _: [dim[run]])
        x, axis = self.choice(owners)
        with self.hidden():
            if self.chance(0.5):
                return self.op("Shape", x, shape=[ONE], dtype=np.int64, start=axis, end=axis + 1)
            dims = self.op("Shape", x, shape=[Dim(x.rank)], dtype=np.int64)
            length = self.op("Gather", dims, self.ints(self.spell(axis, x.rank)), shape=[])
            return self.op("Unsqueeze", length, self.ints([0]), shape=[ONE])

    def scalar_length(self, dim):
        with self.hidden():
            return self.op("Squeeze", self.length(dim), self.ints([0]), shape=[])

    def lengths(self, dims):
        with self.hidden():
            return self.op("Concat", *map(self.length, dims), shape=[Dim(len(dims))], axis=0) if dims else self.ints([])

    def reshape(self, x, dims):
        """Each of `dims` is a Dim, or a list of factors."""
        shape, spelled = [product(dim) if isinstance(dim, list) else dim for dim in dims], list(dims)
        empty = 0 in product(shape)
        for axis in range(min(len(shape), x.rank)):
            if not empty and shape[axis] == x.shape[axis] and self.chance(0.3):
                spelled[axis] = 0
        if shape and not empty and self.chance(0.5):
            spelled[self.randrange(len(shape))] = -1
        return self.view("Reshape", x, self.lengths(spelled), shape=shape, allowzero=int(empty))

    # ---- Choosing operands

    def pick(self, suits=lambda x: True, dtype=np.float32, otherwise=None):
        """A tensor that suits, most often a recent one; else a new input of the shape `otherwise`."""
        found = [x for x in self.tensors if dtype in (None, x.dtype) and suits(x)]
        if found and self.chance(0.95):
            return found[-1] if self.chance(0.6) else self.choice(found)
        shape = (
            [self.dim() for _ in range(self.choice([0, 1, 2, 2, 3, 3, 4, 4, 5]))] if otherwise is None else otherwise
        )
        self.tensors.append(self.input(shape, dtype or np.float32))
        need(suits(self.tensors[-1]))
        return self.tensors[-1]

    def shaped(self, shape, dtype=np.float32):
        found = [x for x in self.tensors if x.dtype is dtype and x.shape == tuple(shape)]
        return self.choice(found) if found and self.chance(0.7) else self.leaf(shape, dtype)

    def narrower(self, shape):
        """A shape that broadcasts to `shape`. An axis may be 1 in some runs only."""
        sometimes = [dim.map(lambda length: self.choice([1, length])) for dim in shape]
        dims = [self.choices(pair, [10, 8, 1])[0] for pair in zip(shape, [ONE] * len(shape), sometimes, strict=True)]
        return dims[self.choice([0, self.randint(0, len(shape))]) :]

    def partner(self, x, dtype=None, exact=False):
        """A tensor that broadcasts against `x`."""
        dtype = dtype or x.dtype
        found = [other for other in self.tensors if other.dtype is dtype and other.exact >= exact]
        for other in self.sample(found, min(len(found), 3)):
            with contextlib.suppress(UnfitError):
                broadcast(x.shape, other.shape)
                if self.chance(0.2 if other is x else 0.7):
                    return other
        if self.chance(0.15):
            return self.constant(self.choice([0, 1, 1, -1, 2]), dtype, exact=True)
        return self.leaf(self.narrower(x.shape), dtype)

    # ---- The whole

    def attempt(self, step):
        """Runs a step, or undoes it and returns False."""
        lists = [self.nodes, self.weights, self.inputs, self.tensors]
        counts, empty_runs = list(map(len, lists)), set(self.empty_runs)
        try:
            step(self)
        except UnfitError:
            for items, count in zip(lists, counts, strict=True):
                del items[count:]
            self.empty_runs = empty_runs
            return False
        return True

    def model(self):
        """Its outputs are the tensors that nothing uses, and now and then one that something does."""
        used = {name for node in self.nodes for name in node.input}
        made = [x for x in self.tensors if x.name not in self.feeds]
        share = self.choice([0, 0, 0.1, 0.4])
        outputs = [declare(x) for x in made if x is made[-1] or x.name not in used or self.chance(share)]
        graph = helper.make_graph(self.nodes, "random", self.inputs, outputs, self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", OPSET)])

    def runs(self):
        return [{port.name: self.feeds[port.name][run] for port in self.inputs} for run in range(RUNS)]
