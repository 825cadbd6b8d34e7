"""TensorKiln as an `onnx.backend`, which is what ONNX's own test suite drives. Needs the `onnx` package."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from . import _containers
from ._build import Target, build
from ._errors import Error

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _placement(device: str) -> tuple[Target, int]:
    kind, _, ordinal = device.upper().partition(":")
    if kind not in ("CPU", "CUDA") or not (ordinal or "0").isdigit():
        raise Error(f"device={device!r} is unknown; use 'CPU', 'CUDA' or, for another GPU, 'CUDA:1'")
    return "cpu" if kind == "CPU" else "cuda", int(ordinal or 0)


class BackendRep(base.BackendRep):
    """A prepared model. One with sequences or optionals among its inputs or outputs is built for each run."""

    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        self._model = model
        self._build: _containers.Build = lambda variant: build(variant, **options)
        self._engine = None if _containers.are_used(model) else self._build(model)
        weights = {tensor.name for tensor in model.graph.initializer}
        self._input_names = [port.name for port in model.graph.input if port.name not in weights]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the model's order, a dict, or a lone array. The result is indexed by position or name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(values) != len(self._input_names):
                raise Error(f"{len(values)} inputs were given, but the model has {self._input_names}")
            inputs = dict(zip(self._input_names, values, strict=True))
        feeds = {
            name: onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
            for name, value in inputs.items()
        }
        results = self._engine.run(feeds) if self._engine else _containers.run(self._model, feeds, self._build)
        names = [port.name for port in self._model.graph.output]
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Keywords go to `tensorkiln.build`, except the tolerances that ONNX's test runner passes along."""
        target, ordinal = _placement(device)
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return BackendRep(model, target=target, device=ordinal, **options)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node on arrays, one for each input that it names. `opset_version` defaults to the newest."""
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_containers.tensor_port(name, array) for name, array in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _answers(device)


@functools.cache
def _answers(device: str) -> bool:
    try:
        Backend.run_node(helper.make_node("Identity", ["x"], ["y"]), [np.float32(0)], device, opset_version=13)
    except Error as error:
        if error.code in ("device_error", "invalid_argument"):
            return False
        raise
    return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
