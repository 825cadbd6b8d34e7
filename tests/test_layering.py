"""The folders of the library depend on each other one way, in the order of the manual's table."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ROWS = re.findall(r"^\| (`src/[^|]*)\|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
HEIGHTS = {folder: height for height, row in enumerate(ROWS) for folder in re.findall(r"src/(\w+)/", row)}


def test_the_manual_lists_every_folder():
    assert set(HEIGHTS) == {path.name for path in (ROOT / "src").iterdir() if path.is_dir()}


@pytest.mark.parametrize("folder", HEIGHTS)
def test_a_folder_includes_only_lower_ones(folder):
    upward = [
        (path.name, other)
        for path in (ROOT / "src" / folder).rglob("*.[ch]")
        for other in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
        if other != folder and HEIGHTS[other] >= HEIGHTS[folder]
    ]
    assert not upward
