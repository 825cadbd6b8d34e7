"""Plugins."""

from ._logger import ILogger


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> bool:
    """The stock plugins that TensorKiln has are operators like any other, and need no loading."""
    return True
