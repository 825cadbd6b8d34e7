"""A segment at run time: its engine where the shapes allow, and otherwise its own ops."""

import logging
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._arrays import DeviceArray
from .._engine import Engine
from .._errors import Error
from ._graph import Graph, Tensors, names


class Segment:
    """Ops that one engine replaces.

    Attributes:
        nodes: The names of the ops.
        engine: Its inputs and outputs have the names of the graph's tensors.
        engine_runs: How many calls the engine has served.
        fallback_runs: How many it has left to TensorFlow.
    """

    def __init__(self, graph: Graph, nodes: Sequence[str], engine: Engine) -> None:
        self.nodes, self.engine = list(nodes), engine
        self.engine_runs = self.fallback_runs = 0
        self._graph = graph
        self._inputs, self._outputs = graph.boundary(nodes)
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        ports = f"{names(self._inputs)} -> {names(self._outputs)}"
        return f"{len(self.nodes)} ops on {self.engine.device_name}, {len(self.engine.profiles)} profiles: {ports}"

    def _trace(self, known: Mapping[str, Any]) -> Tensors:
        """The graph does the falling back: a Python op that waited for other ops could starve TensorFlow's threads."""
        inputs, dtypes = [known[x.name] for x in self._inputs], [x.dtype for x in self._outputs]
        served, *results = tf.py_function(self._run, inputs, [tf.bool, *dtypes], name="kiln")

        def fall_back() -> Tensors:
            made = self._graph.replay(self.nodes, known)
            return {x.name: made[x.name] for x in self._outputs}

        chosen: Tensors = tf.cond(served, lambda: dict(zip(names(self._outputs), results, strict=True)), fall_back)
        for original in self._outputs:
            chosen[original.name].set_shape(original.shape)
        return chosen

    def _run(self, *tensors: Any) -> list[Any]:
        try:
            outputs = self.engine.run(dict(zip(names(self._inputs), map(self._share, tensors), strict=True)))
        except Error as error:
            if error.code != "invalid_argument":
                raise
            with self._lock:
                self.fallback_runs += 1
                level = logging.WARNING if self.fallback_runs == 1 else logging.DEBUG
            logging.getLogger("tensorkiln").log(level, "TensorFlow runs the segment of %r: %s", self.nodes[0], error)
            return [False, *(np.empty(0, x.dtype.as_numpy_dtype) for x in self._outputs)]
        with self._lock:
            self.engine_runs += 1
        share = tf.experimental.dlpack.from_dlpack
        return [True, *(share(y.__dlpack__()) if isinstance(y, DeviceArray) else y for y in outputs.values())]

    def _share(self, tensor: Any) -> Any:
        """Integer vectors may be sizes, which an engine reads on the host."""
        could_be_sizes = tensor.dtype.is_integer and tensor.shape.rank <= 1
        stays = "GPU" in tensor.backing_device and self.engine.target == "cuda" and not could_be_sizes
        return tensor if stays else np.asarray(tensor)
