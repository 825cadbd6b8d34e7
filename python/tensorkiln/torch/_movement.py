"""Converters for operators that move, pick or make elements. Most take their sizes from the result that was traced."""

from collections.abc import Callable
from typing import Any

import torch

from ._translation import Translation, dense_order, hint, require

_END = 2**63 - 1


def _reshape(t: Translation, x: Any, *_: Any) -> str:
    return t.reshaped(t(x), t.result.shape)


def _convert(t: Translation, x: Any, *_: Any) -> str:
    return t(x, t.result.dtype)


def _expand(t: Translation, x: Any, *_: Any) -> str:
    return t.op("Expand", t(x, t.result.dtype), t.sizes(t.result.shape))


def _permute(t: Translation, x: Any, order: list[int]) -> str:
    return t.op("Transpose", t(x), perm=[axis % len(order) for axis in order]) if order else t(x)


def _as_strided(t: Translation, x: Any, sizes: Any, _: Any, offset: Any) -> str:
    """Only as a new shape for all of the elements, which is how PyTorch restrides a pooled channels-last tensor."""
    source, order = x.meta["val"], dense_order(t.result)
    whole = dense_order(source) and hint(source.numel()) == hint(t.result.numel())
    require(order and whole and offset in (None, hint(source.storage_offset())), "it skips or repeats elements")
    return t.from_memory(t.reshaped(t.to_memory(x), [sizes[axis] for axis in order or ()]), t.result)


def _slice(t: Translation, x: Any, axis: int, start: Any, end: Any, step: Any = 1) -> str:
    bounds = 0 if start is None else start, _END if end is None else end, axis, step
    return t.op("Slice", t(x), *(t.sizes([bound]) for bound in bounds))


def _slice_scatter(t: Translation, x: Any, update: Any, axis: int, start: Any, end: Any, step: Any) -> str:
    """Gathers from the two joined, since a gather fuses with what reads it."""
    length, added = t.result.shape[axis], update.meta["val"].shape[axis]
    bounds = 0 if start is None else start, _END if end is None else end, 0, step
    places = _count(t, 0, length)
    written = t.op("Slice", places, *(t.sizes([bound]) for bound in bounds))
    sources = t.op("ScatterElements", places, written, _count(t, length, length + added))
    return t.op("Gather", t.op("Concat", t(x), t(update, t.result.dtype), axis=axis), sources, axis=axis)


def _count(t: Translation, start: Any, end: Any) -> str:
    return t.op("Range", *(t.op("Squeeze", t.sizes([bound])) for bound in (start, end, 1)))


def _split(t: Translation, x: Any, _: Any, axis: int) -> list[str]:
    pieces, start = [], 0
    for piece in t.node.meta["val"]:
        end = start + piece.shape[axis]
        pieces.append(_slice(t, x, axis, start, end))
        start = end
    return pieces


def _concatenate(t: Translation, parts: list[Any], axis: int) -> str:
    # PyTorch skips an empty vector, whatever the rank of the others.
    names = [t(part, t.result.dtype) for part in parts if part.meta["val"].ndim == t.result.ndim]
    return t.op("Concat", *names, axis=axis)


def _flip(t: Translation, x: Any, axes: list[int]) -> str:
    starts, ends = [-1] * len(axes), [-_END] * len(axes)
    return t.op("Slice", t(x), *map(t.sizes, (starts, ends, axes, starts)))


def _pad(t: Translation, x: Any, pads: list[Any], value: Any) -> str:
    axes = [-1 - pair for pair in range(len(pads) // 2)]
    return t.op("Pad", t(x), t.sizes([*pads[::2], *pads[1::2]]), t(value, t.result.dtype), t.sizes(axes))


def _index(t: Translation, x: Any, indices: list[Any]) -> str:
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    given = [indices[axis] for axis in axes]
    require(all(index.meta["val"].dtype in (torch.int32, torch.int64) for index in given), "it indexes with a mask")
    if len(axes) == 1:
        return t.op("Gather", t(x), t(given[0]), axis=axes[0])
    # The indices are broadcast together. Their axes replace those that they index if these adjoin, or else come first.
    others = [axis for axis in range(x.meta["val"].ndim) if axis not in axes]
    rank = t.result.ndim - len(others)
    place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    shape, last = t.sizes(t.result.shape[place : place + rank]), t.sizes([-1])
    columns = [t.op("Unsqueeze", t.op("Expand", t(index, torch.int64), shape), last) for index in given]
    picked = t.op("GatherND", t.op("Transpose", t(x), perm=axes + others), t.op("Concat", *columns, axis=-1))
    order = [*range(rank, rank + place), *range(rank), *range(rank + place, t.result.ndim)]
    return t.op("Transpose", picked, perm=order) if place else picked


def _repeat(t: Translation, x: Any, counts: list[Any]) -> str:
    shape = x.meta["val"].shape
    return t.op("Tile", t.reshaped(t(x), [*[1] * (len(counts) - len(shape)), *shape]), t.sizes(counts))


def _arange(t: Translation, start: Any, _: Any, step: Any, *__: Any) -> str:
    dtype = t.result.dtype
    steps = _count(t, 0, t.result.shape[0])
    if start == 0 and step == 1:
        return t.cast(steps, dtype)
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else torch.int64
    return t.cast(t.op("Add", t.op("Mul", t.cast(steps, wide), t(step, wide)), t(start, wide)), dtype)


CONVERTERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["view.default", "_unsafe_view", "squeeze", "unsqueeze"], _reshape),
    **dict.fromkeys(
        ["_to_copy", "clone", "alias", "detach", "lift_fresh_copy", "prims.convert_element_type"], _convert
    ),
    **dict.fromkeys(["expand", "scalar_tensor"], _expand),
    **dict.fromkeys(["full", "full_like", "copy"], lambda t, _, value, *__: _expand(t, value)),
    **dict.fromkeys(["index.Tensor", "_unsafe_index.Tensor"], _index),
    "as_strided": _as_strided,
    "permute": _permute,
    "slice.Tensor": _slice,
    "slice_scatter": _slice_scatter,
    "select.int": lambda t, x, axis, index: t.op("Gather", t(x), t(index, torch.int64), axis=axis),
    "split_with_sizes": _split,
    "cat": _concatenate,
    "flip": _flip,
    "constant_pad_nd": _pad,
    "repeat": _repeat,
    "embedding": lambda t, table, indices, *_: t.op("Gather", t(table), t(indices)),
    "index_select": lambda t, x, axis, indices: t.op("Gather", t(x), t.reshaped(t(indices), [-1]), axis=axis),
    "gather": lambda t, x, axis, indices, _: t.op("GatherElements", t(x), t(indices), axis=axis),
    "tril": lambda t, x, diagonal: t.op("Trilu", t(x), t(diagonal, torch.int64), upper=0),
    "triu": lambda t, x, diagonal: t.op("Trilu", t(x), t(diagonal, torch.int64), upper=1),
    "arange.start_step": _arange,
}
