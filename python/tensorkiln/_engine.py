"""Engines: compiled models, which never change."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

from . import _native
from ._arrays import (
    DTYPE_NUMBERS,
    DTYPES,
    HOST,
    UNKNOWN,
    Device,
    Importer,
    Shape,
    TensorInfo,
    View,
    host_array,
    host_view,
)
from ._context import Arrays, Context, Format, Signature
from ._errors import Error, choice
from ._formats import INPUT, OUTPUT, IOFormat, convert, formats_of
from ._models import ModelProto, Path, model_arguments
from ._verify import Samples, Verification, verify

SavedWeights = Literal["compact", "exact", "stripped"]
_TARGET_CUDA = 2


class Engine:
    """A compiled model, made by `build` or `load`. Any number of threads may use it at once."""

    def __init__(self, handle: object, device: int) -> None:
        self._handle = handle
        target, self._device_name, input_count, output_count, self._profile_count = _native.engine_facts(handle)
        self._signature = Signature(
            Device(handle, device if target == _TARGET_CUDA else None),
            self._ports(_native.engine_input, input_count),
            self._ports(_native.engine_output, output_count),
        )
        self._idle_contexts: list[Context] = []

    def __repr__(self) -> str:
        return f"<tensorkiln.Engine on {self.device_name}: {list(self.inputs)} -> {list(self.outputs)}>"

    @property
    def target(self) -> Literal["cpu", "cuda"]:
        return "cpu" if self._signature.device.gpu is None else "cuda"

    @property
    def device_name(self) -> str:
        return self._device_name

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        """The inputs that have no initializer, in the model's order."""
        return dict(self._signature.inputs)

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        return dict(self._signature.outputs)

    @property
    def input_formats(self) -> dict[str, IOFormat]:
        """For each input, its layout and what the model has there. `inputs` has the packed types and shapes."""
        return formats_of(self._signature, INPUT)

    @property
    def output_formats(self) -> dict[str, IOFormat]:
        return formats_of(self._signature, OUTPUT)

    @property
    def profiles(self) -> list[dict[str, tuple[Shape, ...]]]:
        """Each input's (min, opt, max) in each profile. Empty if the engine accepts every valid shape."""
        return [
            {
                name: tuple(self._corner(profile, index, bound) for bound in range(3))
                for index, name in enumerate(self.inputs)
            }
            for profile in range(self._profile_count)
        ]

    @property
    def weights(self) -> dict[str, TensorInfo]:
        """The weights that `refit` can replace."""
        listed = _native.engine_weights(self._handle)
        return {name: TensorInfo(DTYPES[dtype], shape) for name, (dtype, _, shape, _), _ in listed}

    @property
    def missing_weights(self) -> list[str]:
        """Those that the engine was saved without. It cannot run until a refit gives them."""
        return [name for name, _, missing in _native.engine_weights(self._handle) if missing]

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> dict[str, Any]:
        """`Context.run`, on a context that no other thread is using."""
        try:
            context = self._idle_contexts.pop()
        except IndexError:
            context = self.context()
        try:
            return context.run(inputs, outputs)
        finally:
            self._idle_contexts.append(context)

    def pack(self, inputs: Arrays) -> dict[str, Any]:
        """From inputs as the model has them to the engine's IO formats, on the host."""
        return convert(self._signature, INPUT, inputs, packs=True)

    def unpack(self, outputs: Arrays) -> dict[str, Any]:
        """From outputs in the engine's IO formats to those of the model, on the host."""
        return convert(self._signature, OUTPUT, outputs, packs=False)

    def context(self, *, stream: Any = None, profile: int | None = None) -> Context:
        """A new context.

        `stream` is a PyTorch or CuPy stream, an object with `__cuda_stream__`, or a cudaStream_t as an integer; keep
        it alive as long as the context. `profile` holds runs to one profile, rather than the one that fits best.
        """
        return Context(self._signature, stream, profile)

    def save(self, path: Path, *, weights: SavedWeights = "compact") -> None:
        """Writes the engine file whole or not at all.

        A "compact" file rounds the weights that are used only in 16 bits, an "exact" one none, and a "stripped" one
        leaves them out.
        """
        _native.engine_save(self._handle, os.fsencode(path), choice("weights", weights, SavedWeights))

    def export(self, path: Path) -> None:
        """Writes the model that the engine runs as an ONNX file, with the Q/DQ nodes that `quantize` gave it."""
        _native.engine_export(self._handle, os.fsencode(path))

    def refit(
        self,
        weights: Arrays | Path | bytes | ModelProto,
        *,
        data_folder: Path | None = None,
        progress: Callable[[str, int, int], object] | None = None,
    ) -> "Engine":
        """A new engine with other weights, which is not tuned again. This one and its contexts do not change.

        `weights` is a dict from any of the names to arrays, or another ONNX export of the network. The keywords are
        those of `build`.
        """
        options, device = _native.options_create(lambda *_: None, progress), self._signature.device
        if isinstance(weights, Mapping):
            importer, known, views = Importer(device, 0), self.weights, {}
            for name, array in weights.items():
                if name not in known:
                    raise Error(f"the engine has no weight {name!r}; Engine.weights gives their names")
                views[name] = importer.view(array, f"weight {name!r}", known[name].dtype, writable=False)
            if any(view.memory != HOST for view in views.values()):
                device.wait_for(0)
            tensors = [(name, DTYPE_NUMBERS[v.dtype], v.memory, v.shape, v.address) for name, v in views.items()]
            return Engine(_native.engine_refit(options, self._handle, tensors), device.gpu or 0)
        is_file, arguments = model_arguments(weights, data_folder)
        if is_file:
            return Engine(_native.engine_refit_onnx(options, self._handle, *arguments), device.gpu or 0)
        return Engine(_native.engine_refit_onnx_from_memory(options, self._handle, *arguments), device.gpu or 0)

    def describe(self, format: Format = "text") -> str:
        """Inputs, outputs, profiles, memory and every fused group, as `kiln inspect` prints them."""
        return _native.engine_describe(self._handle, choice("format", format, Format))

    def export_dla(self, folder: Path) -> str:
        """For an engine built for DLA: writes what NVIDIA's compiler needs, which is not a loadable, and reports it."""
        return _native.engine_export_dla(self._handle, os.fsencode(folder))

    def verify(
        self,
        samples: Samples,
        expected: Samples | None = None,
        *,
        tolerance: float | None = None,
        reduce: Path | None = None,
    ) -> Verification:
        """Compares the engine with the fp32 reference, or with `expected` outputs, on one dict of inputs or several.

        On failure it finds the node that makes the error, and writes a small failing model into the folder `reduce`.
        """
        return verify(self._signature, samples, expected, tolerance, reduce)

    def _guard(self, options: object, samples: list[Arrays], max_error: float) -> str:
        """Only for `build`, while no context exists. Returns the report."""
        importer, views = Importer(self._signature.device, 0), []
        formats = self.input_formats
        formatted = [n for n, info in self.inputs.items() if formats[n].layout != "chw" or formats[n].model != info]
        for number, sample in enumerate(samples):
            if not isinstance(sample, Mapping) or set(sample) != set(self.inputs):
                raise Error(f"samples[{number}] must be a dict with an array for each of {list(self.inputs)}")
            packed = {**sample, **self.pack({name: sample[name] for name in formatted})}
            for name, info in self._signature.inputs:
                view = importer.view(packed[name], f"samples[{number}][{name!r}]", info.dtype, writable=False)
                views.append(view if view.memory == HOST else host_view(self._signature.device.copy(view, HOST)))
        tensors: list[Any] = [(DTYPE_NUMBERS[view.dtype], HOST, view.shape, view.address) for view in views]
        return _native.engine_guard(self._handle, options, len(samples), tensors, max_error)

    def _ports(self, query: Callable[[object, int], Any], count: int) -> list[tuple[str, TensorInfo]]:
        ports = (query(self._handle, index) for index in range(count))
        return [(name, TensorInfo(DTYPES.get(dtype, UNKNOWN), shape)) for name, (dtype, _, shape, _) in ports]

    def _corner(self, profile: int, index: int, bound: int) -> Shape:
        dtype, _, shape, values = _native.engine_profile_input(self._handle, profile, index, bound)
        if not values:
            return shape or ()
        return tuple(host_array(View(values, HOST, DTYPES[dtype], shape or (), self._handle)).ravel().tolist())
