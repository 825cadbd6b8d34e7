"""From a workload to a folder with its ONNX file, sample inputs and PyTorch's outputs for them."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from exported import Exported
from workloads import Adapter, Tensors, Workload, make_workload

EXTERNAL_DATA_BYTES = 2**30


def _export(workload: Workload, path: Path, **options: Any) -> None:
    inputs = workload.sample(2)  # an example axis of size 1 would be specialised
    names = {"input_names": workload.input_names, "output_names": workload.output_names}
    torch.onnx.export(workload.module, inputs, str(path), verbose=False, **names, **options)


def _is_large(workload: Workload) -> bool:
    return bool(sum(weight.nbytes for weight in workload.module.parameters()) > EXTERNAL_DATA_BYTES)


def export_dynamo(workload: Workload, path: Path) -> None:
    shapes: Any = tuple(workload.dynamic_axes.get(name, {}) for name in workload.input_names)
    shapes = (shapes,) if isinstance(workload.module, Adapter) else shapes
    repeat = Tensor.repeat_interleave
    with ExitStack() as undo:
        # onnxscript rejects output_size.
        undo.enter_context(patch.object(Tensor, "repeat_interleave", lambda *a, output_size=0, **k: repeat(*a, **k)))
        # Folding BatchNorm, onnxscript gives sibling convolutions that have no bias one shared bias.
        for layer in workload.module.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is None:
                layer.bias = nn.Parameter(1e-30 * torch.rand(layer.out_channels), requires_grad=False)
                undo.callback(setattr, layer, "bias", None)
        _export(workload, path, dynamo=True, opset_version=18, dynamic_shapes=shapes, external_data=_is_large(workload))


def export_legacy(workload: Workload, path: Path, opset: int) -> None:
    """This exporter lacks rms_norm, and freezes the shapes after unflatten."""

    def rms_norm(x: Tensor, _shape: object, weight: Tensor, eps: float) -> Tensor:
        return x * torch.rsqrt(x.pow(2).mean(-1, True) + eps) * weight

    def unflatten(x: Tensor, dim: int, sizes: tuple[int, ...]) -> Tensor:
        return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim:][1:])

    with patch.object(functional, "rms_norm", rms_norm), patch.object(Tensor, "unflatten", unflatten):
        _export(workload, path, dynamo=False, opset_version=opset, dynamic_axes=workload.dynamic_axes)


def _save(folder: Path, names: list[str], tensors: Tensors) -> None:
    folder.mkdir(parents=True)
    for name, tensor in zip(names, tensors, strict=True):
        np.save(folder / f"{name}.npy", tensor.contiguous().numpy())


def export(exported: Exported) -> None:
    """The folder appears whole or not at all, so one that exists can be used again."""
    workload = make_workload(exported.workload)
    folder = exported.folder.with_name(f"{exported.folder.name}.partial")
    shutil.rmtree(folder, ignore_errors=True)
    for index, inputs in enumerate((workload.sample(1), workload.sample(*workload.other_sizes))):
        _save(folder / f"inputs_{index}", workload.input_names, inputs)
        _save(folder / f"outputs_{index}", workload.output_names, workload.run(inputs))
    if exported.exporter == "dynamo":
        export_dynamo(workload, folder / "model.onnx")
    else:
        export_legacy(workload, folder / "model.onnx", opset=16 if exported.exporter == "legacy16" else 17)
    folder.rename(exported.folder)
