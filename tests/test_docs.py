"""Runs the commands and programs of the pages that a newcomer follows, in the order in which they stand."""

import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from support import Random, parse

ROOT = Path(__file__).parents[1]

# These have been done for real before any test runs, and `.ci/packages` does them again in a fresh clone.
PRELUDE = f"""
set -e
make() {{ [ "$1" = test ] || command make -s -f {ROOT}/Makefile --assume-old=all "$@"; }}
python() {{ {sys.executable} "$@"; }}
pip() {{ :; }}
"""


@pytest.fixture
def follow(tmp_path, build_folder):
    """Runs a page in what looks like a checkout that is built, and gives what it prints."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "kiln").symlink_to(build_folder / "kiln")
    (tmp_path / "setup.sh").write_text("#!/bin/sh\n")
    (tmp_path / "setup.sh").chmod(0o755)
    text = (
        "(float[batch,3,224,224] images) => (float[batch,4,7,7] scores) { scores = Conv<strides=[32,32]>(images, w) }"
    )
    onnx.save(parse(17, text, w=Random(0).conv(4, 3, 3, 3)), tmp_path / "model.onnx")
    path = os.pathsep.join([str(tmp_path / "build"), str(tmp_path / ".local" / "bin"), os.environ["PATH"]])
    environment = os.environ | {"HOME": str(tmp_path), "PATH": path, "PYTHONPATH": str(build_folder / "python")}

    def run(page):
        script = PRELUDE
        for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
            name = re.match(r"# (\w+\.py)\b", code)  # A program that names itself is saved, for a later command.
            reader = f"cat >{name[1]}" if name else "python -"
            script += code if language == "sh" else f"{reader} <<'END'\n{code}END\n"
        done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        return done.stdout

    return run


def test_the_readme_gets_an_engine_running(follow):
    printed = follow("README.md")
    assert len(re.findall(r"scores: float32 1x10\n +\S+% +7  seven", printed)) == 2
    assert "&&&& PASSED" in printed and printed.endswith("(4, 10)\n")


def test_the_page_on_tensorrts_python_api(follow):
    assert follow("docs/tensorrt-python.md") == "10.16.0 int32 (2, 1, 7, 7)\n"


def test_the_page_on_networks(follow):
    assert re.fullmatch(r"\(-1, 8, 16, 16\)\n27.0\n<.*: \['pixels'\] -> \['label'\]>\n", follow("docs/network.md"))


def test_a_tensorrt_user_gets_across(follow, tmp_path):
    printed = follow("docs/from-tensorrt.md")
    assert printed.count("&&&& PASSED") == 2 and "# trtexec --loadEngine" in printed
    assert (tmp_path / "times.json").exists() and "max [8, 3, 224, 224]" in printed
    assert printed.endswith("{'scores': (2, 4, 7, 7)}\n")


def test_the_architecture_page_quotes_the_source():
    source = "".join(path.read_text() for path in (ROOT / "src").glob("*/*.c"))
    quotes = re.findall(r"^```c\n(.*?)^```", (ROOT / "docs/architecture.md").read_text(), re.M | re.S)
    assert quotes and [quote for quote in quotes if quote not in source] == []


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {file}#{anchor}"
