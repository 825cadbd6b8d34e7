"""Loggers, and the convention that a failure is logged and gives None or False."""

import functools
import logging
import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from .._errors import Error
from ._enums import _Enumeration

_Self = TypeVar("_Self")


class Scoped:
    """Accepts `with`, which ends nothing."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class ILogger(Scoped):
    class Severity(_Enumeration):
        INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = range(5)

    INTERNAL_ERROR, ERROR, WARNING = Severity.INTERNAL_ERROR, Severity.ERROR, Severity.WARNING
    INFO, VERBOSE = Severity.INFO, Severity.VERBOSE

    def log(self, severity: Severity, msg: str) -> None:
        raise NotImplementedError("a subclass of ILogger must define log(severity, msg)")


class Logger(ILogger):
    def __init__(self, min_severity: ILogger.Severity = ILogger.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: ILogger.Severity, msg: str) -> None:
        if int(severity) <= int(self.min_severity):
            print(f"{time.strftime('[%m/%d/%Y-%H:%M:%S]')} [TRT] [{'FEWIV'[int(severity)]}] {msg}", flush=True)


_SEVERITIES = {logging.WARNING: ILogger.WARNING, logging.INFO: ILogger.INFO, logging.DEBUG: ILogger.VERBOSE}


def native_log(logger: ILogger) -> Callable[[int, str], None]:
    """The `log` of `tensorkiln.build`."""
    return lambda level, message: logger.log(_SEVERITIES[level], message)


class Reporter(Scoped):
    _logger: ILogger

    def _warn(self, message: str) -> None:
        self._logger.log(ILogger.WARNING, message)


_Reporter = TypeVar("_Reporter", bound=Reporter)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Fallback = TypeVar("_Fallback")


def logged(
    fallback: _Fallback,
) -> Callable[
    [Callable[Concatenate[_Reporter, _Arguments], _Result]],
    Callable[Concatenate[_Reporter, _Arguments], _Result | _Fallback],
]:
    """Has a method log TensorKiln's errors, and return `fallback` after one."""

    def decorate(method: Any) -> Any:
        @functools.wraps(method)
        def call(self: Reporter, *arguments: Any, **keywords: Any) -> Any:
            try:
                return method(self, *arguments, **keywords)
            except Error as error:
                self._logger.log(ILogger.ERROR, f"{type(self).__name__}.{method.__name__}: {error}")
                return fallback

        return call

    return decorate


class Flags:
    """A bit mask with the usual three methods."""

    flags: int

    def set_flag(self, flag: _Enumeration) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: _Enumeration) -> None:
        self.flags &= ~(1 << int(flag))

    def get_flag(self, flag: _Enumeration) -> bool:
        return bool(self.flags >> int(flag) & 1)
