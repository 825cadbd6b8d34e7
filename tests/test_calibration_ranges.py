"""The ranges that calibration chooses for awkward distributions."""

import struct

import numpy as np
import pytest

from cli_support import identity_model, save_array


@pytest.mark.parametrize("count", [1000, 100_000])
def test_entropy_keeps_the_bulk_of_a_tensor_that_is_never_small(kiln, tmp_path, count):
    gates = np.float32(1 / (1 + np.exp(-0.5 * np.random.default_rng(0).standard_normal(count))))
    (tmp_path / "samples").mkdir()
    save_array(tmp_path / "samples" / "x.npy", gates)
    kiln("calibrate", identity_model(tmp_path, [count]), "--samples", tmp_path / "samples", "-o", tmp_path / "cache")
    scales = dict(line.split(": ") for line in (tmp_path / "cache").read_text().splitlines()[1:])
    assert 127 * struct.unpack(">f", bytes.fromhex(scales["x"]))[0] >= np.percentile(gates, 98)
