"""Times torch.compile(backend="kiln") at batch 1, and checks it against eager PyTorch in float32.

    python bench/torch_compile.py [resnet50 bert_base] [--freezing]

On a GPU the models are in fp16, and the time is sustained milliseconds for each call, Python included. On the CPU only
the work around the engine is timed, by calls whose engine does not run.
"""

import argparse
import os
import statistics
import time
import timeit
import traceback
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

import tensorkiln.torch
from tensorkiln.torch._frozen import FrozenGraph
from timing import capture, median_ms
from workloads import make_workload

# torch.compile's own backend, frozen, as one CUDA graph.
PEER_MS = {"H100": {"resnet50": 0.357, "bert_base": 0.439}, "H200": {"resnet50": 0.374, "bert_base": 0.446}}


def microseconds(call: Callable[[], object]) -> float:
    return 1e6 * statistics.median(timeit.repeat(call, number=1, repeat=1000))


def host_costs(call: Callable[[], object]) -> str:
    """What a call costs apart from launching the engine, and how much of that is the backend's."""
    with mock.patch.object(FrozenGraph, "__call__", autospec=True, side_effect=FrozenGraph.__call__) as spy:
        call()
    graph, arguments = spy.call_args.args
    with mock.patch("tensorkiln._native.context_enqueue", id), mock.patch("tensorkiln._native.context_wait", id):
        whole, ours = microseconds(call), microseconds(lambda: graph(arguments))
    return f"{whole:.0f} us of each call are outside the engine, {ours:.0f} of them in the backend"


def relative_error(results: Any, expected: Any) -> float:
    results = [results] if isinstance(results, torch.Tensor) else results
    return max(float((x.float().cpu() - y).norm() / y.norm()) for x, y in zip(results, expected, strict=True))


def measure(name: str) -> bool:
    on_gpu = torch.cuda.is_available()
    workload = make_workload(name)
    inputs = workload.sample(1)
    expected = workload.run(inputs)
    if on_gpu:
        workload.module.to("cuda", torch.float16).to(memory_format=torch.channels_last)
        inputs = tuple(x.to("cuda", torch.float16 if x.is_floating_point() else None) for x in inputs)
        inputs = tuple(x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs)
    placements: list[tensorkiln.torch.Placement] = []
    compiled = torch.compile(workload.module, backend="kiln", fullgraph=True, options={"report": placements.append})
    latest: list[Any] = [None]

    def call() -> None:
        latest[0] = compiled(*inputs)

    start = time.perf_counter()
    call()
    (placement,) = placements
    print(
        f"{name}: {len(placement.engines)} engine, {time.perf_counter() - start:.1f} s, left out {placement.left_out}"
    )
    passed = len(placement.engines) == 1 and not placement.left_out
    if on_gpu:
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        milliseconds = median_ms(call, stream)
        card = torch.cuda.get_device_name()
        peer = next((times.get(name) for kind, times in PEER_MS.items() if kind in card), None)
        print(f"  {milliseconds:.3f} ms on {card}, at a load of {os.getloadavg()[0]:.1f}; the peer takes {peer}")
        passed &= peer is None or milliseconds < peer
    error = relative_error(latest[0], expected)
    print(f"  relative error {error:.1e}; {host_costs(call)}")
    if on_gpu:
        milliseconds = median_ms(capture(call, stream).replay, stream)
        error = max(error, relative_error(latest[0], expected))
        print(f"  {milliseconds:.3f} ms captured in a CUDA graph, as the peer is; relative error {error:.1e}")
    return passed and error < (1e-2 if on_gpu else 1e-4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(PEER_MS["H100"]))
    parser.add_argument("--freezing", action="store_true", help="have PyTorch pass no weights on each call")
    arguments = parser.parse_args()
    torch._dynamo.config.prepare_freezing = arguments.freezing
    torch.set_grad_enabled(False)
    failed = []
    for name in arguments.workloads:
        try:
            if not measure(name):
                failed.append(name)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    print(f"Failed: {', '.join(failed)}" if failed else "All passed")
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())
