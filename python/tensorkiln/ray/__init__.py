"""TensorKiln on Ray: `Predictor` for Ray Data, and `application` for Ray Serve. See docs/hosts/ray.md."""

# Ray reads its switches when it is imported, so these modules import it only once they are called.
from ._cluster import init
from ._data import Predictor
from ._serve import application

__all__ = ["Predictor", "application", "init"]
