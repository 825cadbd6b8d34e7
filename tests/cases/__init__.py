"""Small models, each aimed at one kind of fault that users of inference compilers meet."""

import functools
import zlib

from support import Random

from . import half_precision, odd_files, rewriting, runtime_shapes, semantics

_MAKERS = {
    make.__name__: make
    for group in (half_precision, semantics, runtime_shapes, rewriting, odd_files)
    for make in group.CASES
}
CASE_NAMES = list(_MAKERS)


@functools.cache
def make_case(name):
    return _MAKERS[name](Random(zlib.crc32(name.encode())))
