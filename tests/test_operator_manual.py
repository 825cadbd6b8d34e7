"""docs/operators.md says what the registry holds, and the registry holds what the manual promises."""

import re
import subprocess
from pathlib import Path

import onnx

MANUAL = Path(__file__).parents[1] / "docs" / "operators.md"


def test_is_current(build_folder):
    printed = subprocess.check_output([build_folder / "operator_manual"], text=True)
    assert MANUAL.read_text() == printed, "run: build/operator_manual > docs/operators.md"


def test_lists_each_standard_operator_once_but_those_for_strings_and_images():
    section = MANUAL.read_text().split("## ai.onnx\n")[1].split("\n## ")[0]
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    refused = {"ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}
    listed = re.findall(r"^\| (\w+) \| device", section, re.MULTILINE)
    assert [name for name in listed if name in standard] == sorted(standard - refused)
