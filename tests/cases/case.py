import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from support import FP16_TOLERANCE, FP32_TOLERANCE, run_onnxruntime


@dataclass
class Case:
    """A model, and data sets to run in order on one engine."""

    model: onnx.ModelProto
    data_sets: list[dict]
    profile: dict[str, str] = field(default_factory=dict)  # by input, "MIN OPT MAX" as in "1x3 2x3 8x3"
    fp16: bool = False
    expected: list[dict] = field(default_factory=list)  # by default, what ONNX Runtime gives in fp32
    files: dict[str, bytes] = field(default_factory=dict)  # beside the model
    linked: bool = False  # the model and its files are links into another folder

    def __post_init__(self):
        self.expected = self.expected or [run_onnxruntime(self.model, inputs) for inputs in self.data_sets]

    @property
    def input_names(self):
        weights = {tensor.name for tensor in self.model.graph.initializer}
        return [port.name for port in self.model.graph.input if port.name not in weights]

    @property
    def tolerance(self):
        return FP16_TOLERANCE if self.fp16 else FP32_TOLERANCE

    @property
    def keywords(self):
        """For `tensorkiln.build`."""
        shapes = {
            name: [tuple(map(int, corner.split("x"))) for corner in corners.split()]
            for name, corners in self.profile.items()
        }
        return {"precision": "fp16" if self.fp16 else "fp32", "shapes": shapes or ()}

    @property
    def flags(self):
        """For `kiln build`."""
        flags = ["--fp16"] if self.fp16 else []
        for index, bound in enumerate(("min", "opt", "max") if self.profile else ()):
            shapes = (f"{name}:{corners.split()[index]}" for name, corners in self.profile.items())
            flags.append(f"--{bound}Shapes={','.join(shapes)}")
        return flags

    def write(self, root):
        """Returns the model's path. The folders are laid out as in a Hugging Face cache."""
        folder = root / "snapshots" / "main"
        folder.mkdir(parents=True)
        (root / "blobs").mkdir()
        for name, content in {"model.onnx": self.model.SerializeToString(), **self.files}.items():
            if self.linked:
                (folder / name).symlink_to(Path("../../blobs", hashlib.sha256(content).hexdigest()))
            (folder / name).write_bytes(content)
        return folder / "model.onnx"
