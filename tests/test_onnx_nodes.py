"""ONNX's own node tests, run by its own runner at its own tolerances. Every one that cannot pass is listed here."""

from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
from onnx.backend.test.loader import load_model_tests

import tensorkiln
import tensorkiln.backend

CASES = {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}

# For each reason: words that the refusal must hold, and the tests.
REFUSALS = {
    "strings": (
        "(?i)string|RegexFullMatch",
        """equal_string equal_string_broadcast regex_full_match_basic regex_full_match_email_domain
        regex_full_match_empty string_concat string_concat_broadcasting string_concat_empty_string string_concat_utf8
        string_concat_zero_dimensional string_split_basic string_split_consecutive_delimiters
        string_split_empty_string_delimiter string_split_empty_tensor string_split_maxsplit string_split_no_delimiter
        strnormalizer_export_monday_casesensintive_lower strnormalizer_export_monday_casesensintive_nochangecase
        strnormalizer_export_monday_casesensintive_upper strnormalizer_export_monday_empty_output
        strnormalizer_export_monday_insensintive_upper_twodim strnormalizer_nostopwords_nochangecase""",
    ),
    "image files are decoded outside the model": (
        "ImageDecoder",
        """image_decoder_decode_bmp_rgb image_decoder_decode_jpeg2k_rgb image_decoder_decode_jpeg_bgr
        image_decoder_decode_jpeg_grayscale image_decoder_decode_jpeg_rgb image_decoder_decode_png_rgb
        image_decoder_decode_pnm_rgb image_decoder_decode_tiff_rgb image_decoder_decode_webp_rgb""",
    ),
    "classical machine learning": (
        "ai.onnx.ml|string",
        """ai_onnx_ml_array_feature_extractor ai_onnx_ml_binarizer ai_onnx_ml_label_encoder_string_int
        ai_onnx_ml_label_encoder_string_int_no_default ai_onnx_ml_label_encoder_tensor_mapping
        ai_onnx_ml_label_encoder_tensor_value_only_mapping ai_onnx_ml_tree_ensemble_set_membership
        ai_onnx_ml_tree_ensemble_single_tree""",
    ),
    "training": (
        "training",
        """adagrad adagrad_multiple adam adam_multiple momentum momentum_multiple nesterov_momentum training_dropout
        training_dropout_default training_dropout_default_mask training_dropout_mask""",
    ),
}
REFUSED = {name: words for words, names in REFUSALS.values() for name in names.split()}

# These expect the very numbers that NumPy drew when the test was written. test_random.py checks the distributions.
DRAWN = [f"bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in ("", "_expanded")]

# These expect the rounding error of NumPy's float32 FFT: 1.9e-7 where the answer is 0, with a tolerance of 1e-7.
MISROUNDED = ["dft_inverse", "dft_inverse_opset19"]

# The runner raises on any sequence that holds a scalar, even the expected one.
INCOMPARABLE = "loop16_seq_none"

PASSING = sorted(CASES.keys() - {*REFUSED, *DRAWN, *MISROUNDED, INCOMPARABLE})


@pytest.fixture(scope="module")
def suite():
    return onnx.backend.test.BackendTest(tensorkiln.backend, __name__).test_cases["OnnxBackendNodeModelTest"]


def run(suite, name, target):
    method = f"test_{name}_{target}"
    getattr(suite(method), method)()


def test_the_lists_and_the_manual_are_of_this_suite():
    assert {*REFUSED, *DRAWN, *MISROUNDED, INCOMPARABLE} <= CASES.keys()
    manual = (Path(__file__).parents[1] / "docs" / "operators.md").read_text()
    assert f"{len(PASSING):,} of the {len(CASES):,} node tests" in manual


@pytest.mark.parametrize("name", PASSING)
def test_passes(suite, name, target):
    run(suite, name, target)


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused(suite, name, target):
    with pytest.raises(tensorkiln.Error, match=REFUSED[name]) as refusal:
        run(suite, name, target)
    assert refusal.value.code == "unsupported"


def run_unjudged(name, target):
    """The first input of a test, and our only output."""
    folder = Path(CASES[name].model_dir)
    inputs = [onnx.load_tensor(path) for path in sorted(folder.glob("test_data_set_0/input_*.pb"))]
    (output,) = tensorkiln.backend.run_model(onnx.load(folder / "model.onnx"), inputs, target.upper())
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / "output_0.pb"))
    assert (output.dtype, output.shape) == (expected.dtype, expected.shape)
    return onnx.numpy_helper.to_array(inputs[0]), output


@pytest.mark.parametrize("name", DRAWN)
def test_draws_other_zeros_and_ones(name, target):
    assert np.isin(run_unjudged(name, target)[1], (0, 1)).all()


@pytest.mark.parametrize("name", MISROUNDED)
def test_matches_the_float64_transform(name, target):
    x, y = run_unjudged(name, target)
    exact = np.fft.ifft(x.astype(np.float64).view(np.complex128), axis=1).view(np.float64)
    np.testing.assert_allclose(y, exact, rtol=CASES[name].rtol, atol=CASES[name].atol)


def test_gives_the_sequence_that_the_runner_cannot_compare(target):
    folder = Path(CASES[INCOMPARABLE].model_dir)
    data = folder / "test_data_set_0"
    inputs = [onnx.load_tensor(data / f"input_{index}.pb") for index in range(2)]
    inputs.append(onnx.numpy_helper.to_optional(onnx.OptionalProto.FromString((data / "input_2.pb").read_bytes())))
    expected = onnx.numpy_helper.to_list(onnx.SequenceProto.FromString((data / "output_0.pb").read_bytes()))
    (items,) = tensorkiln.backend.run_model(onnx.load(folder / "model.onnx"), inputs, target.upper())
    for item, expected_item in zip(items, expected, strict=True):
        np.testing.assert_array_equal(item, expected_item, strict=True)
