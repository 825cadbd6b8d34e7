"""What is installed beside the command. `.ci/packages` installs it in each way."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def require(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


@pytest.fixture(scope="module")
def flags(kiln):
    """The flags that each command takes, by its help."""
    commands = re.findall(r"^  (\w+) ", kiln("--help").stdout, re.MULTILINE)
    helps = {command: kiln(command, "--help").stdout.partition("\nRefused:")[0] for command in commands}
    return {command: set(re.findall(r"^  (?:-\S+, )?(--\w+)", text, re.MULTILINE)) for command, text in helps.items()}


def test_the_shared_library_exports_the_public_functions_alone(build_folder):
    headers = "".join(path.read_text() for path in (ROOT / "include").rglob("*.h"))
    declared = set(re.findall(r"^KILN_API [^(]*\b(kiln_\w+)\(", headers, re.MULTILINE))
    declared.remove("kiln_plugin_entry")  # A plugin defines it.
    library = build_folder / "libkiln.so"
    assert set(output("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()) == declared
    assert "soname: [libkiln.so.0]" in output("readelf", "--dynamic", library, env=os.environ | {"LC_ALL": "C"})


def test_the_static_library_takes_no_name_from_a_program(build_folder):
    names = output("nm", "--extern-only", "--defined-only", "--format=just-symbols", build_folder / "libkiln.a").split()
    assert {name for name in names if not name.startswith("kiln_")} == set()


def test_the_man_page_renders_with_every_flag(kiln, flags):
    require("groff")
    text = output("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n", input=kiln("manual").stdout)
    for command, names in flags.items():
        assert f"   kiln {command}" in text
        assert names <= set(re.findall(r"^ +(?:-\S+, )?(--\w+)", text, re.MULTILINE))
    assert "NAME may hold one '*'" in text and "--cropFraction=0.875 \\\n" in text


def in_bash(script, line):
    words = " ".join(f"'{word}'" for word in [*re.findall(r"=|[^ =]+", line), *[""] * line.endswith(" ")])
    call = f"COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _kiln; echo ${{COMPREPLY[@]}}"
    return output("bash", "-c", f"source {script}; {call}").split()


def in_fish(script, line):
    found = output("fish", "--no-config", "-c", f"source {script}; complete -C '{line}'")
    return [each.partition("\t")[0] for each in found.splitlines()]


def in_zsh(script, line):
    """Completion needs a terminal. A wrapper around compadd prints what would be offered."""
    setup = script.with_name("setup")
    setup.write_text(
        f"autoload compinit; compinit -D -u; source {script}\n"
        'compadd() { local -a m; [[ " $* " == *" -"[OAD]" "* ]] || builtin compadd -O m "$@"\n'
        '  print -l "" "<"$^m">"; builtin compadd "$@"; }\n'
        "finish() { print; print DO''NE; exit; }; comppostfuncs=(finish); LISTMAX=1000\n"
    )
    drive = f"zmodload zsh/zpty; zpty z zsh -f -i; zpty -w z 'source {setup}'; zpty -wn z $'{line}\\t'"
    shown = output("zsh", "-f", "-c", f"{drive}; zpty -r z text '*DONE*'; print -r -- $text; zpty -d z")
    return re.findall(r"^<(\S+)>\s*$", shown, re.MULTILINE)


@pytest.mark.parametrize(("shell", "ask"), [("bash", in_bash), ("zsh", in_zsh), ("fish", in_fish)])
def test_completion_offers_commands_flags_and_choices(kiln, flags, tmp_path, shell, ask):
    require(shell)
    script = tmp_path / "script"
    script.write_text(kiln("completion", shell).stdout)

    def offered(line):
        return {word.rstrip("=").rpartition("=")[2] for word in ask(script, line)}

    assert offered("kiln b") == {command for command in flags if command.startswith("b")}
    assert offered("kiln build --") == flags["build"]
    assert flags["trtexec"] <= offered("kiln trtexec --") and "--uff" not in offered("kiln trtexec --u")
    assert offered("kiln run model --resize=") == {"stretch", "crop", "letterbox"}
    assert offered("kiln run model --resize c") == {"crop"}
    assert offered("kiln completion ") == {"bash", "zsh", "fish"}


def test_an_unknown_shell_is_wrong_usage(kiln):
    assert "use bash, zsh or fish" in kiln("completion", "csh", status=2).stderr
    assert "takes no file" in kiln("manual", "model.onnx", status=2).stderr
