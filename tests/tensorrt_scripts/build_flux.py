"""Builds a FLUX transformer from external data, as a script written for TensorRT does.

Its profile gives `hidden_states` and `img_ids` different numbers of image tokens, unless it is told to correct that.
"""

import argparse

import tensorrt as trt

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("onnx")
arguments.add_argument("engine")
arguments.add_argument("--corrected", action="store_true")
args = arguments.parse_args()

BATCH, TOKENS = (1, 4, 8), (1, 77, 128)

logger = trt.Logger(trt.Logger.WARNING)
with trt.Builder(logger) as builder, builder.create_network(0) as network, trt.OnnxParser(network, logger) as parser:
    if not parser.parse_from_file(args.onnx):
        raise SystemExit("\n".join(str(parser.get_error(i)) for i in range(parser.num_errors)))

    config = builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.BF16)
    profile = builder.create_optimization_profile()
    for i in range(network.num_inputs):
        tensor = network.get_input(i)
        if tensor.name == "hidden_states":
            shapes = [(batch, tokens, tensor.shape[2]) for batch, tokens in zip(BATCH, TOKENS, strict=True)]
        elif tensor.name == "img_ids" and args.corrected:
            shapes = [(tokens, 3) for tokens in TOKENS]
        else:
            shapes = [[batch if size == -1 else size for size in tensor.shape] for batch in BATCH]
        profile.set_shape(tensor.name, *shapes)
    config.add_optimization_profile(profile)

    serialized = builder.build_serialized_network(network, config)
    if serialized is None:
        raise SystemExit("Failed to build the engine")
    with open(args.engine, "wb") as f:
        f.write(serialized)
