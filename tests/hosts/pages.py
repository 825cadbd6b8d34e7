"""Runs the Python of a host's page."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_page(host, folder, monkeypatch):
    """Its blocks make one program, which runs in what looks like a checkout."""
    (folder / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(folder)
    page = ROOT / "docs" / "hosts" / f"{host}.md"
    program = folder / "page.py"
    program.write_text("".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)))
    runpy.run_path(str(program))
