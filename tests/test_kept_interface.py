"""What programs and scripts rely on is listed in tests/kept/interface, and later releases must still offer it.

Each line of a list is `OWNER: NAME NAME ...`, and an owner may have several lines.
"""

import ast
import dataclasses
import inspect
import re
import subprocess
import textwrap
from pathlib import Path

import pytest

import tensorkiln
import tensorkiln.tensorrt

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "python" / "tensorkiln"


def as_lines(pairs):
    lines = []
    for owner in sorted({owner for owner, _ in pairs}):
        names = " ".join(sorted(name for each, name in pairs if each == owner))
        lines += [f"{owner}: {line}" for line in textwrap.wrap(names, 118 - len(owner), break_on_hyphens=False)]
    return "\n".join(lines)


def assert_kept(file, offered, remedy):
    path = Path("tests/kept/interface", file)
    lines = (line.split(": ") for line in (ROOT / path).read_text().splitlines())
    kept = {(owner, name) for owner, names in lines for name in names.split()}
    if gone := kept - offered:
        pytest.fail(f"These are gone or changed, which breaks their users. {remedy}\n{as_lines(gone)}", pytrace=False)
    if new := offered - kept:
        pytest.fail(f"These are new. Make them private, or promise them in {path}:\n{as_lines(new)}", pytrace=False)


def test_the_functions_of_the_library(build_folder):
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols", build_folder / "libkiln.so"]
    offered = {("libkiln.so.0", name) for name in subprocess.check_output(command, text=True).split()}
    assert_kept("functions.txt", offered, "Export them again, or else raise the library's SOVERSION.")


def test_the_numbers_in_the_headers():
    offered = set()
    for header in (ROOT / "include").glob("*.h"):
        code = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
        for body, name in re.findall(r"\benum \{(.*?)\} ?(\w*);", code, re.DOTALL):
            for member in re.sub(r"\s", "", body).split(","):
                assert re.fullmatch(r"\w+=\d+", member), f"give {member} in {header.name} a number, so that it stays"
                offered.add((name or header.name, member))
    remedy = "Compiled programs and engine files hold these numbers: restore them, and give new members new numbers."
    assert_kept("enums.txt", offered, remedy)


def is_public(name):
    return not name.startswith("_")


def members_and_keywords(owner, value):
    if inspect.isfunction(value) or inspect.ismethod(value):
        return {(f"{owner}()", name) for name in inspect.signature(value).parameters if name != "self"}
    if not inspect.isclass(value):
        return set()
    members = {name: member for name, member in vars(value).items() if is_public(name)}
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    found = {(owner, name) for name in [*members, *fields]}
    return found.union(*(members_and_keywords(f"{owner}.{name}", getattr(value, name)) for name in members))


def test_the_names_in_python():
    """The adapters are read and not imported, since they need their hosts."""
    offered = set()
    for path in [*PACKAGE.glob("[!_]*.py"), *PACKAGE.glob("[!_]*/__init__.py"), PACKAGE / "__init__.py"]:
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        for names in re.findall(r"^__all__ = (\[.*?\])", path.read_text(), re.DOTALL | re.MULTILINE):
            offered |= {(module, name) for name in ast.literal_eval(names)}
    for name in tensorkiln.__all__:
        offered |= members_and_keywords(name, getattr(tensorkiln, name))
    offered |= {("tensorkiln.tensorrt", name) for name in filter(is_public, vars(tensorkiln.tensorrt))}
    assert_kept("python.txt", offered, "Keep the old name working beside any new one.")


def test_the_flags_of_the_command(kiln):
    offered = set()
    for command in re.findall(r"^  (\w+) ", kiln("--help").stdout, re.MULTILINE):
        accepted = kiln(command, "--help").stdout.partition("\nRefused:")[0]
        names = re.findall(r"^  (?:(-[\w-]+), )?(--\w+)", accepted, re.MULTILINE)
        offered |= {("kiln", command), *((command, name) for pair in names for name in pair if name)}
    assert_kept("flags.txt", offered, "Keep the old spelling as the flag's alias, or accept it with a warning.")
