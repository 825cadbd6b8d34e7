"""Builds D-FINE in FP16 with its normalizations in FP32, as a script written for TensorRT does."""

import argparse

import tensorrt as trt

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("onnx")
arguments.add_argument("engine")
arguments.add_argument("--pin-before-parse", action="store_true", help="a common mistake")
args = arguments.parse_args()

logger = trt.Logger(trt.Logger.WARNING)
trt.init_libnvinfer_plugins(logger, "")
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
parser = trt.OnnxParser(network, logger)

config = builder.create_builder_config()
config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 30)
config.set_flag(trt.BuilderFlag.FP16)
config.set_flag(trt.BuilderFlag.STRICT_TYPES)
config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)


def pin_normalizations():
    count = 0
    for i in range(network.num_layers):
        layer = network.get_layer(i)
        if layer.type == trt.LayerType.NORMALIZATION:
            layer.precision = trt.float32
            layer.set_output_type(0, trt.float32)
            count += 1
    print(f"Pinned {count} layers")


if args.pin_before_parse:
    pin_normalizations()
with open(args.onnx, "rb") as f:
    if not parser.parse(f.read()):
        for i in range(parser.num_errors):
            print(parser.get_error(i))
        raise SystemExit("Failed to parse the ONNX file")
if not args.pin_before_parse:
    pin_normalizations()

images = network.get_input(0)
shape = (1, *images.shape[1:])
profile = builder.create_optimization_profile()
profile.set_shape(images.name, min=shape, opt=shape, max=shape)
config.add_optimization_profile(profile)

serialized = builder.build_serialized_network(network, config)
if serialized is None:
    raise SystemExit("Failed to build the engine")
with open(args.engine, "wb") as f:
    f.write(serialized)
