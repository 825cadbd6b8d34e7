"""What the tests of tensorkiln.tensorrt share. They own their buffers, as TensorRT's users do."""

import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import tensorkiln.tensorrt as trt

TARGET = "KILN_TENSORRT_TARGET"


@functools.cache
def driver():
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    assert not cuda.cuCtxSetCurrent(context)
    return cuda


class Buffer:
    """A copy of an array in the memory of the target."""

    def __init__(self, array):
        self._host = np.array(array, order="C")
        self._driver = driver() if os.environ[TARGET] == "cuda" else None
        self._place, self._size = ctypes.c_void_p(self._host.ctypes.data), ctypes.c_size_t(self._host.nbytes)
        self._address = ctypes.c_void_p(self._place.value)
        if self._driver:
            assert not self._driver.cuMemAlloc_v2(ctypes.byref(self._address), ctypes.c_size_t(self._host.nbytes + 1))
            assert not self._driver.cuMemcpyHtoD_v2(self._address, self._place, self._size)
            assert not self._driver.cuCtxSynchronize()

    def __del__(self):
        if self._driver:
            self._driver.cuMemFree_v2(self._address)

    def __int__(self):
        return self._address.value

    def read(self):
        if self._driver:
            assert not self._driver.cuCtxSynchronize()
            assert not self._driver.cuMemcpyDtoH_v2(self._place, self._address, self._size)
        return self._host.copy()


class Allocator(trt.IOutputAllocator):
    def __init__(self):
        trt.IOutputAllocator.__init__(self)

    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.buffer = Buffer(np.zeros(size, np.uint8))
        return int(self.buffer)

    def notify_shape(self, tensor_name, shape):
        self.shape = tuple(shape)

    def read(self, dtype):
        return self.buffer.read()[: trt.volume(self.shape) * np.dtype(dtype).itemsize].view(dtype).reshape(self.shape)


class Log(trt.ILogger):
    """Keeps warnings and errors."""

    def __init__(self):
        trt.ILogger.__init__(self)
        self.messages = []

    def log(self, severity, msg):
        if severity <= trt.Logger.WARNING:
            self.messages.append(msg)

    def take(self):
        messages, self.messages = self.messages, []
        return "\n".join(messages)


class Build:
    """The objects that every script makes, with a model parsed if one is given."""

    def __init__(self, model=None, flags=0):
        self.log = Log()
        self.builder = trt.Builder(self.log)
        self.network, self.config = self.builder.create_network(flags), self.builder.create_builder_config()
        self.parser = trt.OnnxParser(self.network, self.log)
        self.config.clear_flag(trt.BuilderFlag.TF32)
        self.config.builder_optimization_level = 0
        assert model is None or self.parser.parse(model.SerializeToString()), self.log.take()

    def profile(self, **ranges):
        profile = self.builder.create_optimization_profile()
        for name, corners in ranges.items():
            profile.set_shape(name, *corners)
        self.config.add_optimization_profile(profile)
        return profile

    def serialized(self):
        serialized = self.builder.build_serialized_network(self.network, self.config)
        assert serialized, self.log.take()
        return serialized

    def engine(self):
        return trt.Runtime(self.log).deserialize_cuda_engine(self.serialized())

    def refusal(self):
        assert self.builder.build_serialized_network(self.network, self.config) is None
        return self.log.take()


def infer(context, **inputs):
    """The outputs by name. It takes an engine too."""
    context = context if isinstance(context, trt.IExecutionContext) else context.create_execution_context()
    engine, held, allocators = context.engine, [], {}
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT:
            assert context.set_output_allocator(name, allocators.setdefault(name, Allocator()))
            continue
        array = inputs[name]
        assert array.dtype == trt.nptype(engine.get_tensor_dtype(name))
        held.append(array.ctypes.data if engine.is_shape_inference_io(name) else Buffer(array))
        assert context.set_input_shape(name, array.shape), engine._logger.take()
        assert context.set_tensor_address(name, int(held[-1]))
    assert context.execute_async_v3(0), engine._logger.take()
    return {name: each.read(trt.nptype(engine.get_tensor_dtype(name))) for name, each in allocators.items()}


def run_aliased(*arguments, status=0, cwd=None, **settings):
    """Runs Python with TensorKiln as `tensorrt`, and returns all that it prints."""
    path = os.pathsep.join([str(Path(trt.__file__).parents[2]), str(Path(__file__).parent)])
    command = [sys.executable, "-m", "tensorkiln.tensorrt", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": path} | settings
    done = subprocess.run(
        command, env=environment, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == status, done.stdout
    return done.stdout
