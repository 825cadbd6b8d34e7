"""Converters for products, convolutions, pooling, normalization and attention."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ._translation import Translation, hint, number, require


def _each_axis(values: Any, count: int) -> list[int]:
    require(all(isinstance(value, int) for value in values), "its window is known only when it runs")
    return list(values) * (count // len(values))


def _matmul(t: Translation, x: Any, y: Any) -> str:
    return t.op("MatMul", t(x, t.result.dtype), t(y, t.result.dtype))


def _linear(t: Translation, x: Any, weight: Any, bias: Any) -> str:
    product = t.op("MatMul", t(x), t.op("Transpose", t(weight)))
    return product if bias is None else t.op("Add", product, t(bias))


def _addmm(t: Translation, bias: Any, x: Any, y: Any, beta: float, alpha: float) -> str:
    return t.op("Gemm", t(x), t(y), t(bias) if beta else "", alpha=number(alpha), beta=number(beta))


def _convolution(t: Translation, x: Any, weight: Any, bias: Any, *window: Any) -> str:
    strides, pads, dilations, transposed, extra, groups = window
    count = t.result.ndim - 2
    attributes = {"strides": _each_axis(strides, count), "pads": _each_axis(pads, count) * 2, "group": groups}
    attributes |= {"dilations": _each_axis(dilations, count)}
    if transposed:
        attributes["output_padding"] = _each_axis(extra, count)
    return t.op("ConvTranspose" if transposed else "Conv", t(x), t(weight), t(bias), **attributes)


def _pool(op_type: str, count: int, t: Translation, x: Any, kernel: Any, strides: Any, pads: Any, **more: Any) -> str:
    require(t.result.ndim == count + 2, "its input has no batch axis")
    window = {"kernel_shape": _each_axis(kernel, count), "strides": _each_axis(strides or kernel, count)}
    return t.op(op_type, t(x), pads=_each_axis(pads, count) * 2, **window, **more)


def _max_pool(count: int, t: Translation, *arguments: Any) -> list[str]:
    *window, dilations, ceil = arguments
    return [_pool("MaxPool", count, t, *window, dilations=_each_axis(dilations, count), ceil_mode=int(ceil))]


def _average_pool(count: int, t: Translation, *arguments: Any) -> str:
    *window, ceil, counts_padding, divisor = arguments
    require(divisor is None, "it has a divisor of its own")
    return _pool("AveragePool", count, t, *window, ceil_mode=int(ceil), count_include_pad=int(counts_padding))


def _adaptive_pool(t: Translation, x: Any, sizes: Any) -> str:
    pairs = list(zip(_each_axis(x.meta["val"].shape[-2:], 2), _each_axis(sizes, 2), strict=True))
    require(all(new and old % new == 0 for old, new in pairs), "its windows differ in size")
    return _pool("AveragePool", 2, t, x, [old // new for old, new in pairs], None, [0])


def _affine(t: Translation, weight: Any, bias: Any, shape: Any) -> list[str]:
    def filled(value: float) -> str:
        return t.op("Expand", t(value, t.result.dtype), t.sizes(shape))

    return [
        filled(1) if weight is None else t(weight, t.result.dtype),
        filled(0) if bias is None else t(bias, t.result.dtype),
    ]


def _batch_norm(t: Translation, x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> list[str]:
    affine = _affine(t, weight, bias, t.result.shape[1:2])
    return [t.op("BatchNormalization", t(x), *affine, t(mean), t(variance), epsilon=number(rest[-1]))]


def _instance_norm(t: Translation, x: Any, weight: Any, bias: Any, *rest: Any) -> list[str]:
    """PyTorch makes it a batch normalization of one item, whose channels are those of all the items."""
    require(isinstance(t.result.shape[0], int) and t.result.shape[0] == 1, "it takes its statistics from the batch")
    affine = _affine(t, weight, bias, t.result.shape[1:2])
    return [t.op("InstanceNormalization", t(x), *affine, epsilon=number(rest[-1]))]


def _layer_norm(t: Translation, x: Any, shape: Any, weight: Any, bias: Any, epsilon: float) -> list[str]:
    affine = _affine(t, weight, bias, shape)
    return [t.op("LayerNormalization", t(x), *affine, axis=-len(shape), epsilon=number(epsilon))]


def _group_norm(t: Translation, x: Any, weight: Any, bias: Any, *rest: Any) -> list[str]:
    affine = _affine(t, weight, bias, t.result.shape[1:2])
    return [t.op("GroupNormalization", t(x), *affine, num_groups=rest[-2], epsilon=number(rest[-1]))]


def _usual_scale(t: Translation, size: Any) -> str:
    if isinstance(size, int):
        return t(size**-0.5, t.result.dtype)
    root = t.op("Sqrt", t.cast(t.op("Squeeze", t.sizes([size])), torch.float32))
    return t.cast(t.op("Reciprocal", root), t.result.dtype)


def _masked_attention(t: Translation, query: Any, key: Any, value: Any, mask: Any, scale: float | None) -> str:
    """Spelled out, since a row that is masked whole gives zeros in PyTorch and NaN in ONNX. Engines fuse this form."""
    dtype, shape = t.result.dtype, query.meta["val"].shape

    def for_each_head(x: Any) -> str:
        sizes = x.meta["val"].shape
        if len(sizes) < 3 or hint(sizes[-3]) in (1, hint(shape[-3])):
            return t(x)
        grouped = t.op("Unsqueeze", t(x), t.sizes([-3]))
        repeated = t.op("Expand", grouped, t.sizes([shape[-3] // sizes[-3], 1, 1]))
        return t.reshaped(repeated, [*sizes[:-3], shape[-3], *sizes[-2:]])

    axes = list(range(len(shape)))
    scores = t.op("MatMul", t(query), t.op("Transpose", for_each_head(key), perm=[*axes[:-2], axes[-1], axes[-2]]))
    scores = t.op("Mul", scores, t(scale, dtype) if scale is not None else _usual_scale(t, shape[-1]))
    zero, is_bias = t(0, dtype), mask.meta["val"].is_floating_point()
    bias = t(mask, dtype) if is_bias else t.op("Where", t(mask), zero, t(-math.inf, dtype))
    weights = t.op("Softmax", t.op("Add", scores, bias), axis=-1)
    return t.op("MatMul", t.op("Where", t.op("IsNaN", weights), zero, weights), for_each_head(value))


def _attention(t: Translation, query: Any, key: Any, value: Any, mask: Any, *rest: Any) -> str:
    _, causal, scale, _ = rest
    rank = t.result.ndim
    require(rank <= 4 and all(x.meta["val"].ndim == rank for x in (query, key, value)), "its ranks differ or exceed 4")
    if mask is not None:
        return _masked_attention(t, query, key, value, mask, scale)
    added = list(range(4 - rank))
    operands = [t.op("Unsqueeze", t(x), t.sizes(added)) if added else t(x) for x in (query, key, value)]
    scaling = {} if scale is None else {"scale": number(scale)}
    result = t.op("Attention", *operands, is_causal=int(causal), **scaling)
    return t.op("Squeeze", result, t.sizes(added)) if added else result


CONVERTERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["mm.default", "bmm.default", "tensorkiln.matmul"], _matmul),
    "tensorkiln.linear": _linear,
    "tensorkiln.attention": _attention,
    "addmm.default": _addmm,
    "convolution": _convolution,
    "max_pool2d_with_indices": partial(_max_pool, 2),
    "max_pool3d_with_indices": partial(_max_pool, 3),
    "avg_pool2d": partial(_average_pool, 2),
    "avg_pool3d": partial(_average_pool, 3),
    "_adaptive_avg_pool2d": _adaptive_pool,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_native_batch_norm_legit.no_stats": _instance_norm,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "_softmax": lambda t, x, axis, _: t.op("Softmax", t(x, t.result.dtype), axis=axis),
    "_log_softmax": lambda t, x, axis, _: t.op("LogSoftmax", t(x, t.result.dtype), axis=axis),
}
