"""Calibrators, which scripts subclass, and the scales that come from them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays import DEVICE, HOST, Shape, View
from .._build import calibrator
from .._calibration import Calibration, Method
from .._errors import Error
from .._network import Network
from . import _platform
from ._enums import CalibrationAlgoType


class IInt8Calibrator:
    """A subclass defines get_batch(names), which gives an address for each name, or None after the last batch."""

    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_algorithm(self) -> CalibrationAlgoType:
        return self._algorithm

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: list[str]) -> list[int] | None:
        return None

    def read_calibration_cache(self) -> Any:
        return None

    def write_calibration_cache(self, cache: memoryview) -> None:
        pass


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8EntropyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8MinMaxCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    _algorithm = CalibrationAlgoType.LEGACY_CALIBRATION

    def get_quantile(self) -> float:
        return 0.99999

    def get_regression_cutoff(self) -> float:
        return 1.0


_METHODS: dict[CalibrationAlgoType, Method] = {
    CalibrationAlgoType.LEGACY_CALIBRATION: "percentile",
    CalibrationAlgoType.MINMAX_CALIBRATION: "minmax",
}


def _calibrate(source: Any, network: Network, shapes: Mapping[str, Shape]) -> Calibration:
    """Batches lie on the device, and floats in them are float32 whatever the network's inputs are."""
    made = calibrator(network, target=_platform.target(), device=_platform.device())
    device, names, count = made._importer.device, list(made.inputs), 0
    sizes = {name: info.shape or () for name, info in made.inputs.items()}
    sizes |= {name: shapes[name] for name in names if -1 in sizes[name] and name in shapes}
    if open_names := [name for name in names if -1 in sizes[name]]:
        raise Error(f"calibration needs a shape for {open_names}; give one with set_calibration_profile")
    source.get_batch_size()  # Some calibrators count on being asked, but the batch is in the shapes.
    while addresses := source.get_batch(list(names)):
        if len(addresses) != len(names) or not all(map(int, addresses)):
            raise Error(f"get_batch gave {addresses}; give an address for each of {names}")
        device.wait_for(0)
        batch = {}
        for (name, info), address in zip(made.inputs.items(), addresses, strict=True):
            dtype = np.dtype(np.float32) if "float" in info.dtype.name else info.dtype
            view = View(int(address), HOST if network.decides_shapes(name) else DEVICE, dtype, sizes[name], None)
            batch[name] = device.copy(view, HOST).astype(info.dtype, copy=False)
        made.add(batch)
        count += 1
    if not count:
        raise Error("the calibrator gave no batch and no cache; have get_batch give at least one")
    method = _METHODS.get(source.get_algorithm(), "entropy")
    return made.calibration(method, percentile=100 * getattr(source, "get_quantile", lambda: 1)())


def find_scales(source: Any, network: Network, shapes: Mapping[str, Shape]) -> Calibration:
    """From a calibrator's cache, or else from its batches, which have these shapes where the network's are open."""
    if (cache := source.read_calibration_cache()) is not None and len(cache):
        return Calibration(cache.encode() if isinstance(cache, str) else bytes(cache))
    scales = _calibrate(source, network, shapes)
    source.write_calibration_cache(memoryview(bytes(scales)))
    return scales
