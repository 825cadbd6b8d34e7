"""With this folder on the path, `import tensorrt` gives tensorkiln.tensorrt, in child processes too."""

import sys

import tensorkiln.tensorrt

sys.modules[__name__] = tensorkiln.tensorrt
