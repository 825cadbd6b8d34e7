"""An exported workload, and how far an engine's outputs are from PyTorch's."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

MAIN_WORKLOADS = ["resnet50", "mobilenet_v3", "yolo11n", "bert_base", "vit_b16"]
WORKLOADS = [*MAIN_WORKLOADS, "dfine", "dfine_outliers", "flux_tiny", "flux_block", "clip_text", "vae_decoder"]
DETECTORS = ["yolov5s", "yolov5s_qat"]  # for comparing int8 with fp16
EXPORTERS = ["legacy", "dynamo", "legacy16"]  # opsets 17, 18 and 16
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 3e-2}


@dataclass(frozen=True)
class Exported:
    """A folder with model.onnx, and NAME.npy in inputs_K and outputs_K. Samples 0 and 1 have batch 1 and 3."""

    root: Path
    workload: str
    exporter: str

    @property
    def folder(self) -> Path:
        return self.root / f"{self.workload}.{self.exporter}"

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    def inputs(self, sample: int) -> Arrays:
        return _load(self.folder / f"inputs_{sample}")

    def shapes(self) -> dict[str, list[list[int]]]:
        """A profile that spans both samples, and is tuned for the first."""
        first, second = self.inputs(0), self.inputs(1)
        pairs = {name: np.array([first[name].shape, second[name].shape]) for name in first}
        return {name: [pair.min(0).tolist(), pair[0].tolist(), pair.max(0).tolist()] for name, pair in pairs.items()}

    def error(self, sample: int, got: Arrays) -> float:
        """The largest relative L2 error among the outputs."""
        want = _load(self.folder / f"outputs_{sample}")
        if "topk_indices" in want and not np.array_equal(got["topk_indices"], want["topk_indices"]):
            images = self.inputs(sample)["images"]
            want |= _follow_selection(self.workload, images, got["topk_scores"], got["topk_indices"])
        if self.workload.startswith("yolo"):
            got, want = _split_detections(got), _split_detections(want)
        return max(relative_error(got[name], want[name]) for name in want)


def select(root: Path, workloads: list[str], exporters: list[str]) -> list[Exported]:
    """Only D-FINE is exported at opset 16, and its variant with outliers at no other."""
    allowed = {"dfine": EXPORTERS, "dfine_outliers": ["legacy16"]}
    pairs = ((workload, exporter) for workload in workloads for exporter in exporters)
    return [Exported(root, *pair) for pair in pairs if pair[1] in allowed.get(pair[0], ["legacy", "dynamo"])]


def relative_error(got: NDArray[Any], want: NDArray[Any]) -> float:
    """Infinite for a wrong shape or a value that is not finite."""
    if got.shape != want.shape or not np.isfinite(got).all():
        return np.inf
    exact = want.astype(np.float64)
    return float(np.linalg.norm(got - exact) / np.linalg.norm(exact))


def _load(folder: Path) -> Arrays:
    return {path.stem: np.load(path) for path in sorted(folder.iterdir())}


def _split_detections(outputs: Arrays) -> Arrays:
    """YOLO's boxes reach 640, and would hide any error in its scores."""
    return dict(zip(("centres", "sizes", "scores"), np.split(outputs["output0"], [2, 4], axis=1), strict=True))


def _follow_selection(workload: str, images: NDArray[Any], scores: NDArray[Any], chosen: NDArray[Any]) -> Arrays:
    """Rounding reorders D-FINE's queries. If the engine's are the top of its own scores, PyTorch decodes those."""
    import torch

    from workloads import decode_queries

    best = -np.sort(-scores)[:, : chosen.shape[1]]
    if not np.array_equal(np.take_along_axis(scores, chosen, 1), best) or not np.diff(np.sort(chosen)).all():
        raise ValueError("topk_indices is not the top of topk_scores")
    logits, boxes = decode_queries(
        _detector(workload), torch.from_numpy(images), torch.from_numpy(chosen), scores.shape[1]
    )
    return {"logits": logits.numpy(), "boxes": boxes.numpy(), "topk_indices": chosen}


@functools.cache
def _detector(workload: str) -> Any:
    from workloads import make_workload

    return make_workload(workload)
