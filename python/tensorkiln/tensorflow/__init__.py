"""A converter for TensorFlow, in the manner of TF-TRT: engines run what they can, and TensorFlow the rest.

>>> converted = tensorkiln.tensorflow.convert("saved_model", input_fn, precision="fp16")
>>> outputs = converted(images)
"""

from ._convert import convert
from ._converted import Converted, load
from ._operators import RULES
from ._segment import Segment

__all__ = ["OPERATORS", "Converted", "Segment", "convert", "load"]

OPERATORS = tuple(sorted(RULES))
