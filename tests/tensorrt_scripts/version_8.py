"""What only TensorRT 8 has: bindings that repeat for each profile, narrowed integers, and fully connected layers."""

import numpy as np
import tensorrt as trt

from tensorrt_support import Buffer

logger = trt.Logger()
builder = trt.Builder(logger)
builder.max_batch_size = 1
config = builder.create_builder_config()
config.max_workspace_size = 1 << 28
config.clear_flag(trt.BuilderFlag.TF32)

network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
assert trt.OnnxParser(network, logger).parse_from_file("lookup.onnx")
for low, high in (1, 2), (3, 8):
    profile = builder.create_optimization_profile()
    profile.set_shape("ids", (low,), (high,), (high,))
    config.add_optimization_profile(profile)

with builder.build_engine(network, config) as engine, engine.create_execution_context() as context:
    assert list(engine) == ["ids", "rows", "best", "ids [profile 1]", "rows [profile 1]", "best [profile 1]"]
    assert [engine.binding_is_input(name) for name in engine] == [True, False, False] * 2
    first = engine.get_binding_index("ids [profile 1]")
    assert (engine.num_bindings, first, engine.get_binding_index("other")) == (6, 3, -1)
    assert engine.get_binding_dtype("ids") == trt.int32
    assert engine.get_profile_shape(1, first) == [(3,), (8,), (8,)]
    context.active_optimization_profile = 1
    assert not context.all_binding_shapes_specified
    assert context.set_binding_shape(first, (5,))
    buffers = [Buffer(np.array([8, 0, 3, 3, 5], np.int32))]
    for index in 4, 5:
        buffers.append(Buffer(np.empty(context.get_binding_shape(index), trt.nptype(engine.get_binding_dtype(index)))))
    assert context.execute_async_v2(bindings=[0] * 3 + [int(buffer) for buffer in buffers], stream_handle=0)
    outputs = {"rows": buffers[1].read(), "best": buffers[2].read()}

network = builder.create_network()
network.mark_output(network.add_identity(network.add_input("x", trt.float32, (3, 2, 2))).get_output(0))
assert builder.build_engine(network, builder.create_builder_config()) is None  # an implicit batch

network, config = builder.create_network(1), builder.create_builder_config()
pool = network.add_pooling(network.add_input("x", trt.float32, (1, 1, 2, 4)), trt.PoolingType.MAX, trt.DimsHW(2, 2))
pool.stride = (2, 2)
dense = network.add_fully_connected(pool.get_output(0), 2, np.float32([1, 1, 1, -1]), np.float32([-2, 0]))
network.mark_output(dense.get_output(0))
engine = builder.build_engine(network, config)
x, scores = Buffer(np.arange(8, dtype=np.float32)), Buffer(np.empty(engine.get_binding_shape(1), np.float32))
assert engine.create_execution_context().execute(1, [int(x), int(scores)])
np.savez("outputs.npz", scores=scores.read(), **outputs)
