"""Times a model whole in ONNX Runtime's provider against the same engine on its own, in alternation.

python bench/onnxruntime_provider.py MODEL.onnx [--precision fp16] [--seconds 10]

Both take and give arrays in host memory, and have every dynamic axis at 1. It fails if ONNX Runtime runs any node
itself, if the outputs differ from those of its CPU provider, or if the provider is more than 5% slower.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

import tensorkiln
from peers import onnxruntime
from tensorkiln.onnxruntime import PROVIDER, session


def milliseconds(run: Callable[[], object]) -> float:
    time.sleep(0.003)  # The other engine's threads spin for a moment after its run.
    run()
    start = time.perf_counter()
    run()
    return 1e3 * (time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--target", default="auto")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()
    options = {"target": arguments.target, "precision": arguments.precision}

    peer = onnxruntime.InferenceSession(arguments.model, providers=["CPUExecutionProvider"])
    shapes = {port.name: [n if isinstance(n, int) else 1 for n in port.shape] for port in peer.get_inputs()}
    engine = tensorkiln.build(arguments.model, shapes=shapes, **options)
    random = np.random.default_rng(0)
    inputs = {name: random.random(shape).astype(engine.inputs[name].dtype) for name, shape in shapes.items()}
    expected = peer.run(None, inputs)
    del peer

    base = onnxruntime.SessionOptions()
    base.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    hosted = session(arguments.model, base, opt_shapes=shapes, **options)
    owners = [part.ep_name for part in hosted.get_provider_graph_assignment_info()]

    pairs, end = [], time.perf_counter() + arguments.seconds
    while time.perf_counter() < end:
        pairs.append((milliseconds(lambda: engine.run(inputs)), milliseconds(lambda: hosted.run(None, inputs))))
    results = zip(hosted.run(None, inputs), expected, strict=True)
    error = max(float(np.linalg.norm(x - y) / np.linalg.norm(y)) for x, y in results)
    alone, inside = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(second / first for first, second in pairs)
    print(f"ONNX Runtime {onnxruntime.__version__}, {engine.device_name}, {arguments.precision}, parts: {owners}")
    print(f"  alone {alone:.3f} ms, in the provider {inside:.3f} ms, ratio {ratio:.3f} over {len(pairs)} pairs")
    print(f"  relative error {error:.1e}")
    return not (owners == [PROVIDER] and ratio <= 1.05 and error < (1e-4 if arguments.precision == "fp32" else 1e-2))


if __name__ == "__main__":
    raise SystemExit(main())
