"""Timing caches, which scripts hold as bytes and TensorKiln as a file of lines."""

import contextlib
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any

from ._logger import ILogger, Reporter
from ._types import IHostMemory, host_memory

_HEADING = b"TensorKiln timing cache"


class ITimingCache(Reporter):
    def __init__(self, logger: ILogger, serialized: Any) -> None:
        self._logger = logger
        self._lines: dict[bytes, None] = {}
        content = bytes(serialized)
        if content and not content.startswith(_HEADING):
            self._warn("the timing cache is not TensorKiln's, and may be TensorRT's; starting with an empty one")
        else:
            self._add(content)

    def serialize(self) -> IHostMemory:
        return host_memory(lambda path: pathlib.Path(path).write_bytes(self._content()))

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool) -> bool:
        """Where both have a choice, a build takes the better tuned."""
        self._lines |= input_cache._lines
        return True

    def reset(self) -> bool:
        self._lines.clear()
        return True

    def _add(self, content: bytes) -> None:
        self._lines |= dict.fromkeys(content.splitlines()[1:])

    def _content(self) -> bytes:
        return b"".join(line + b"\n" for line in (_HEADING + b" 1", *self._lines))

    @contextlib.contextmanager
    def _file(self) -> Iterator[pathlib.Path]:
        """A file for a build to read and add to."""
        with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder:
            path = pathlib.Path(folder, "timing.cache")
            path.write_bytes(self._content())
            yield path
            self.reset()
            self._add(path.read_bytes())
