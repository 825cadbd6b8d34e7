"""A plugin of pytest that saves the first model of each test as a seed, and then ends the test. See docs/fuzzing.md."""

import hashlib
from pathlib import Path

import onnx
import pytest

MOST_BYTES = 8000


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--seeds", type=Path, required=True, help="the folder to add the models to")


@pytest.fixture(autouse=True)
def record_model(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    def build(model: object, **options: object) -> None:
        if isinstance(model, onnx.ModelProto) and model.ByteSize() <= MOST_BYTES:
            seed = onnx.ModelProto.FromString(model.SerializeToString())
            # The variants of fuzz_onnx.c.
            for_dla = options.get("dla") or options.get("target") == "dla"
            half = options.get("precision") == "fp16"
            seed.model_version = 4 if for_dla else 3 if options.get("quantize") else int(half)
            content = seed.SerializeToString()
            (request.config.getoption("--seeds") / hashlib.sha1(content).hexdigest()).write_bytes(content)
        pytest.skip("only its model was wanted")

    monkeypatch.setattr("tensorkiln.build", build)
