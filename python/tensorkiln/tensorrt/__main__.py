"""usage: python -m tensorkiln.tensorrt SCRIPT [ARGUMENT...]
       python -m tensorkiln.tensorrt -m MODULE [ARGUMENT...]
       python -m tensorkiln.tensorrt -c CODE [ARGUMENT...]

Runs Python with TensorKiln as `tensorrt`. SCRIPT may be a command that pip installed, such as polygraphy."""

import os
import shutil
import sys
import sysconfig


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, file=sys.stdout if arguments else sys.stderr)
        sys.exit(0 if arguments else 2)
    script = arguments[0]
    if not script.startswith("-") and not os.path.exists(script):
        script = shutil.which(script, path=sysconfig.get_path("scripts")) or shutil.which(script) or script
    # A fresh interpreter gives the script all that it would have had: its own __main__, path and tracebacks.
    here = os.path.dirname(os.path.abspath(__file__))
    path = filter(None, [os.path.join(here, "_alias"), os.environ.get("PYTHONPATH")])
    options = sys.orig_argv[1 : -len(arguments) - 2]
    os.environ["PYTHONPATH"] = os.pathsep.join(path)
    os.execv(sys.executable, [sys.executable, *options, script, *arguments[1:]])


if __name__ == "__main__":
    main(sys.argv[1:])
