"""Custom operators."""

import os

from . import _native
from ._models import Path


def load_plugin(path: Path) -> None:
    """Loads a shared library of operators for every engine that this process builds or loads from now on.

    That runs the library's code. Loading it again does nothing.
    """
    _native.plugin_load(os.fsencode(path))
