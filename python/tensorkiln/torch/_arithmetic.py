"""Converters for elementwise operators and reductions. ONNX promotes no types, so operands are cast as in PyTorch."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import fx

from ._translation import Translation, is_size, number, require


def _working_type(dtype: Any, operands: tuple[Any, ...]) -> Any:
    """PyTorch does not round a number to 16 bits before it uses it, which matters if that would lose the number."""
    if dtype not in (torch.float16, torch.bfloat16):
        return dtype
    limits = torch.finfo(dtype)
    numbers = [abs(x) for x in operands if isinstance(x, int | float) and x and math.isfinite(x)]
    unknown = any(isinstance(x, fx.Node) and is_size(x) for x in operands)
    return torch.float32 if unknown or any(not limits.tiny <= x <= limits.max for x in numbers) else dtype


def _map(op_type: str, t: Translation, *operands: Any, **attributes: Any) -> str:
    dtype = _working_type(t.result.dtype, operands)
    name = t.op(op_type, *(t(operand, dtype) for operand in operands), **attributes)
    return name if dtype == t.result.dtype else t.cast(name, t.result.dtype)


def _add(op_type: str, t: Translation, x: Any, y: Any, alpha: Any = 1) -> str:
    dtype = t.result.dtype
    if dtype == torch.bool:
        return _map("Or", t, x, y)
    if alpha == 1:
        return _map(op_type, t, x, y)
    return t.op(op_type, t(x, dtype), t.op("Mul", t(y, dtype), t(alpha, dtype)))


def _divide(t: Translation, x: Any, y: Any, rounding: str | None = None) -> str:
    if rounding is None:
        return _map("Div", t, x, y)
    require(not t.result.is_floating_point(), "it rounds a quotient of floats")
    x, y = t(x, t.result.dtype), t(y, t.result.dtype)
    return t.op("Div", t.op("Sub", x, t.op("Mod", x, y)) if rounding == "floor" else x, y)


def _compare(op_type: str, t: Translation, x: Any, y: Any) -> str:
    values = [(1 if is_size(v) else v.meta["val"]) if isinstance(v, fx.Node) else v for v in (x, y)]
    dtype = torch.result_type(*values)
    dtype = torch.uint8 if dtype == torch.bool else dtype
    return t.op(op_type, t(x, dtype), t(y, dtype))


def _bitwise(name: str, t: Translation, *operands: Any) -> str:
    return _map(name if t.result.dtype == torch.bool else f"Bitwise{name}", t, *operands)


def _rounding(op_type: str, t: Translation, x: Any) -> str:
    return t.op(op_type, t(x)) if t.result.is_floating_point() else t(x)


def _clamp(t: Translation, x: Any, least: Any, most: Any) -> str:
    dtype = t.result.dtype
    if not isinstance(least, fx.Node) and not isinstance(most, fx.Node):
        return t.op("Clip", t(x, dtype), t(least, dtype), t(most, dtype))
    name = t(x, dtype) if least is None else t.op("Max", t(x, dtype), t(least, dtype))
    return name if most is None else t.op("Min", name, t(most, dtype))


def _where(t: Translation, condition: Any, x: Any, y: Any) -> str:
    return t.op("Where", t(condition, torch.bool), t(x, t.result.dtype), t(y, t.result.dtype))


def _reduce(op_type: str, t: Translation, x: Any, axes: Any = None, keep: bool = False, *_: Any) -> str:
    axes = [axes] if isinstance(axes, int) else axes
    if not x.meta["val"].ndim:
        return t(x, t.result.dtype)
    return t.op(op_type, t(x, t.result.dtype), t.sizes(axes) if axes else "", keepdims=int(keep))


def _variance(t: Translation, x: Any, axes: Any, correction: float | None, keep: bool) -> str:
    dtype, shape = torch.promote_types(t.result.dtype, torch.float32), x.meta["val"].shape
    require(shape, "it reduces a scalar")
    axes = axes or list(range(len(shape)))
    centred = t.op("Sub", t(x, dtype), t.op("ReduceMean", t(x, dtype), t.sizes(axes)))
    count = t.cast(t.op("Squeeze", t.sizes([math.prod(shape[axis] for axis in axes)])), dtype)
    freedom = t.op("Relu", t.op("Sub", count, t(1 if correction is None else correction, dtype)))
    return t.cast(
        t.op("Div", t.op("ReduceSumSquare", centred, t.sizes(axes), keepdims=int(keep)), freedom), t.result.dtype
    )


def _norm(t: Translation, x: Any, order: float, axes: Any, keep: bool, _: Any) -> str:
    require(order in (1, 2) and x.meta["val"].ndim, "it is not the 1-norm or 2-norm along an axis")
    return _reduce(f"ReduceL{int(order)}", t, x, axes, keep)


def _elu(t: Translation, x: Any, alpha: float, scale: float, input_scale: float) -> str:
    require(input_scale == 1, "it scales its input")
    return t.op("Selu", t(x), alpha=number(alpha), gamma=number(scale))


def _any(t: Translation, x: Any, axes: Any = None, keep: bool = False) -> str:
    require(t.result.dtype == torch.bool and axes != [], "it gives no bool, or reduces no axis")
    return _reduce("ReduceMax", t, x, axes, keep)


def _arg(op_type: str, t: Translation, x: Any, axis: int | None, keep: bool) -> str:
    source = t.reshaped(t(x), [-1]) if axis is None else t(x)
    return t.reshaped(t.op(op_type, source, axis=axis or 0, keepdims=int(keep)), t.result.shape)


_SAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Neg Pow Reciprocal Relu Sigmoid Sign Sin Sinh Sqrt Tan"
)
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}

CONVERTERS: dict[str, Callable[..., Any]] = {
    **{name.lower(): partial(_map, name) for name in [*_SAME.split(), "Tanh", "HardSwish", "Mish"]},
    **{name: partial(_compare, op_type) for name, op_type in _COMPARISONS.items()},
    **{f"logical_{name.lower()}": partial(_map, name) for name in ("And", "Or", "Xor", "Not")},
    **{f"bitwise_{name.lower()}": partial(_bitwise, name) for name in ("And", "Or", "Xor", "Not")},
    **{f"{name.lower()}.default": partial(_rounding, name) for name in ("Floor", "Ceil", "Round")},
    "add": partial(_add, "Add"),
    "sub": partial(_add, "Sub"),
    "mul": lambda t, x, y: _map("And" if t.result.dtype == torch.bool else "Mul", t, x, y),
    "div": _divide,
    "fmod": partial(_map, "Mod", fmod=1),
    "remainder": partial(_map, "Mod"),
    "maximum": partial(_map, "Max"),
    "minimum": partial(_map, "Min"),
    "ne": lambda t, x, y: t.op("Not", _compare("Equal", t, x, y)),
    "isnan": lambda t, x: t.op("IsNaN", t(x)),
    "isinf": lambda t, x: t.op("IsInf", t(x)),
    "rsqrt": lambda t, x: t.op("Reciprocal", _map("Sqrt", t, x)),
    "silu": lambda t, x: t.op("Mul", t(x), t.op("Sigmoid", t(x))),
    "gelu": lambda t, x, approximate: t.op("Gelu", t(x), approximate=approximate),
    "leaky_relu": lambda t, x, slope: t.op("LeakyRelu", t(x), alpha=number(slope)),
    "hardsigmoid": lambda t, x: t.op("HardSigmoid", t(x), alpha=1 / 6, beta=0.5),
    "elu": _elu,
    "hardtanh": _clamp,
    "clamp": _clamp,
    "where.self": _where,
    "sum.dim_IntList": partial(_reduce, "ReduceSum"),
    "mean.dim": partial(_reduce, "ReduceMean"),
    "mean.default": lambda t, x, _: _reduce("ReduceMean", t, x),
    "prod.dim_int": partial(_reduce, "ReduceProd"),
    "amax": partial(_reduce, "ReduceMax"),
    "amin": partial(_reduce, "ReduceMin"),
    "max.default": partial(_reduce, "ReduceMax"),
    "min.default": partial(_reduce, "ReduceMin"),
    "max.dim": lambda t, *arguments: [_reduce("ReduceMax", t, *arguments), _arg("ArgMax", t, *arguments)],
    "min.dim": lambda t, *arguments: [_reduce("ReduceMin", t, *arguments), _arg("ArgMin", t, *arguments)],
    "var.correction": _variance,
    "linalg_vector_norm": _norm,
    "any": _any,
    "argmax": partial(_arg, "ArgMax"),
    "argmin": partial(_arg, "ArgMin"),
    "cumsum": lambda t, x, axis, _: t.op("CumSum", t(x, t.result.dtype), t(axis, torch.int64)),
}
