"""Runs the commands and programs of docs/hosts/ray.md, in the order in which they stand."""

import os
import re
import subprocess
import sys
from pathlib import Path

from ray_support import PATIENCE_SECONDS, free_port, ray_environment  # noqa: F401

ROOT = Path(__file__).parents[2]


def test_the_page(build_folder):
    page = (ROOT / "docs" / "hosts" / "ray.md").read_text()
    port = str(free_port())
    script = "set -e\ntrap 'jobs -p | xargs -r kill' EXIT\n"
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        code = code.replace("8000", port).replace(" &\n", f" --port={port} &\n")
        script += code if language == "sh" else f"{sys.executable} - <<'END'\n{code}END\n"
    environment = os.environ | {"PATH": f"{build_folder}{os.pathsep}{os.environ['PATH']}"}
    command = ["timeout", str(2 * PATIENCE_SECONDS), "bash", "-c", script]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    for printed in ['"shape":[-1,1,8,8]', "(3, 10)\n", 'status="200"} 1\n', "['id', 'scores']\n", '"ready":true}\'\n']:
        assert printed in done.stdout
