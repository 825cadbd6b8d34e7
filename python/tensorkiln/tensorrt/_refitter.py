"""New weights for an engine, whose contexts then run with them."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import DEVICE, HOST, View
from .._engine import Engine
from .._errors import Error
from .._models import Path
from ._engine import ICudaEngine
from ._enums import TensorLocation, WeightsRole
from ._logger import ILogger, Reporter, logged
from ._parser import data_folder
from ._types import Weights, weights_array


class Refitter(Reporter):
    max_threads = 1
    weights_validation = True

    def __init__(self, engine: ICudaEngine, logger: ILogger) -> None:
        self._owner, self._logger, self.logger = engine, logger, logger
        self._types = engine._engine.weights
        self._given: dict[str, NDArray[Any]] = {}
        self._from_onnx: Engine | None = None

    def get_all_weights(self) -> list[str]:
        return list(self._types)

    def get_missing_weights(self) -> list[str]:
        return [name for name in (self._from_onnx or self._owner._engine).missing_weights if name not in self._given]

    @logged(None)
    def get_weights_prototype(self, weights_name: str) -> Weights:
        dtype, shape = self._type(weights_name)
        return Weights(np.broadcast_to(np.zeros((), dtype), shape))

    @logged(False)
    def set_named_weights(self, name: str, weights: Any, location: TensorLocation = TensorLocation.HOST) -> bool:
        """As in TensorRT, weights in host memory are read at the refit."""
        (dtype, shape), array = self._type(name), weights_array(weights)
        if array.size != np.prod(shape) or array.dtype != dtype:
            raise Error(
                f"{name!r} is {dtype}{list(shape)}, and was given {array.size} values of {array.dtype}; convert them"
            )
        if location == TensorLocation.DEVICE:
            device = self._owner._engine._signature.device
            device.wait_for(0)
            array = device.copy(View(array.ctypes.data, DEVICE, dtype, shape, None), HOST)
        self._given[name] = array.reshape(shape)
        return True

    def get_named_weights(self, weights_name: str) -> Weights:
        return Weights(self._given[weights_name]) if weights_name in self._given else Weights()

    def unset_named_weights(self, weights_name: str) -> bool:
        return self._given.pop(weights_name, None) is not None

    # The weights of an added layer are named after it and their role.

    def set_weights(self, layer_name: str, role: WeightsRole, weights: Any) -> bool:
        return self.set_named_weights(f"{layer_name} {role.name}", weights)

    def get_all(self) -> tuple[list[str], list[WeightsRole]]:
        return _by_role(self.get_all_weights())

    def get_missing(self) -> tuple[list[str], list[WeightsRole]]:
        return _by_role(self.get_missing_weights())

    @logged(False)
    def refit_cuda_engine(self) -> bool:
        if missing := self.get_missing_weights():
            raise Error(f"{len(missing)} weights are missing, such as {missing[0]!r}; see get_missing_weights")
        engine = self._from_onnx or self._owner._engine
        self._owner._engine = engine.refit(self._given) if self._given else engine
        self._from_onnx = None
        if self._owner._saved == "stripped":
            self._owner._saved = "exact"
        return True

    def refit_cuda_engine_async(self, stream_handle: int) -> bool:
        return self.refit_cuda_engine()

    def _type(self, name: str) -> tuple[np.dtype[Any], tuple[int, ...]]:
        if name not in self._types:
            raise Error(f"the engine has no weight {name!r}; give set_named_weights a name from get_all_weights")
        return self._types[name].dtype, self._types[name].shape or ()


def _by_role(names: list[str]) -> tuple[list[str], list[WeightsRole]]:
    pairs = [name.rpartition(" ")[::2] for name in names if name.rpartition(" ")[2] in WeightsRole.__members__]
    return [layer for layer, _ in pairs], [WeightsRole[role] for _, role in pairs]


class OnnxParserRefitter(Reporter):
    """Gives a Refitter all the weights of another export of the model."""

    def __init__(self, refitter: Refitter, logger: ILogger) -> None:
        self._refitter, self._logger = refitter, logger

    def refit_from_file(self, model: Path) -> bool:
        return self._read(os.fspath(model), None)

    def refit_from_bytes(self, model: Any, path: Path | None = None) -> bool:
        return self._read(bytes(model), data_folder(path))

    @logged(False)
    def _read(self, model: Path | bytes, folder: str | None) -> bool:
        self._refitter._from_onnx = self._refitter._owner._engine.refit(model, data_folder=folder)
        self._refitter._given.clear()
        return True
