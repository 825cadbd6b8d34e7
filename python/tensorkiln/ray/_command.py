"""The second half of `kiln serve`. The first, in cli/command_serve.c, has checked the flags and built the engine."""

import contextlib
import json
import logging
import math
import os
import secrets
import signal
import socket
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from .._errors import Error
from .._serving.service import Service, Settings
from ._cluster import init, private_nodes
from ._serve import application, limit_proxies
from ._workers import open_engine

_QUIET = {"log_level": "WARNING", "enable_access_log": False}


def main(order: str) -> int:
    flags = SimpleNamespace(**json.loads(order))
    try:
        _serve(flags)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        if flags.verbose:
            raise
        print(f"kiln: error: {error}", file=sys.stderr)
        return 1
    return 0


def _serve(flags: SimpleNamespace) -> None:
    limits = {name: getattr(flags, name) for name in ("name", "max_batch", "max_delay_ms", "max_request_bytes")}
    settings = Settings(**limits)
    options = {"plugins": flags.plugins, "ignore_engine_code": flags.ignore_engine_code}
    with open(flags.engine_descriptor, "rb") as file:
        content = file.read()
    if not flags.ray_address:  # A replica would find the same faults, but later, and amid Ray's tracebacks.
        Service(open_engine(content, target=flags.target, **options), settings)
    cores = len(os.sched_getaffinity(0))
    threads = flags.threads or (1 if flags.ray_address else max(1, cores // flags.replicas))
    port = flags.port if flags.ray_address and flags.port else _free_port(flags.host, flags.port)
    with _cluster(flags, max(cores, threads * flags.replicas)) as ray, _proxy(flags, port):
        from ray import serve

        engine = ray.put(content)  # so nodes need share no files
        del content
        gpus = 0 if flags.target == "cpu" else int(ray.cluster_resources().get("GPU", 0))
        if flags.target == "cuda" and not gpus:
            raise Error("Ray found no GPU; use --target=cpu, or check CUDA_VISIBLE_DEVICES")
        resources = {"num_cpus": threads, "num_gpus": gpu_share(flags.replicas, gpus)}
        deployment = {
            "num_replicas": flags.replicas,
            "max_queued_requests": flags.max_queue,
            "ray_actor_options": resources,
            "max_constructor_retry_count": 2,
        }
        name = f"kiln-{flags.name}"
        if name in serve.status().applications:
            raise Error(f"the cluster already serves {flags.name!r}; stop that server first")
        try:
            app = application(engine, **limits, deployment=deployment, **options)
            serve.run(app, name=name, logging_config=None if flags.verbose else _QUIET)
            _announce(flags, port, "cuda" if gpus else "cpu")
            while True:
                signal.pause()
        except RuntimeError as error:
            raise Error(_replica_failure(serve.status().applications.get(name)) or str(error)) from error
        finally:
            serve.delete(name)  # waits for the requests under way


def _replica_failure(status: Any) -> str | None:
    """Ray's own exception gives no cause. The status has the replica's traceback, which ends with it."""
    for deployment in status.deployments.values() if status else ():
        if lines := deployment.message.strip().splitlines():
            return f"a replica did not start: {lines[-1].removeprefix('tensorkiln.Error: ')}"
    return None


def gpu_share(replicas: int, gpus: int) -> float:
    """A GPU for each replica if there are enough, or else equal shares. Ray counts in ten-thousandths."""
    return 10_000 // math.ceil(replicas / gpus) / 10_000 if gpus else 0


def _free_port(host: str, port: int) -> int:
    """Fails at once where Ray would after it had started. Port 0 becomes one that is free."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise Error(f"cannot listen on {host} port {port}: {reason}; give another --host or --port") from None


@contextlib.contextmanager
def _cluster(flags: SimpleNamespace, cpus: int) -> Iterator[Any]:
    if not flags.ray_address:
        limit_proxies(flags.max_request_bytes)
        # Whoever reaches Ray's own ports can run code, and other users of this machine reach loopback.
        os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        # These would have each replica listen on every interface.
        for name in ("ENABLE_HA_PROXY", "ENABLE_DIRECT_INGRESS"):
            os.environ[f"RAY_SERVE_{name}"] = "0"
    level = logging.INFO if flags.verbose else logging.ERROR
    if not flags.verbose:
        os.environ.setdefault("PYTHONWARNINGS", "ignore::DeprecationWarning")  # Ray's, about its own calls
        logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.WARNING)
    with private_nodes():
        import ray

        if flags.ray_address:
            ray.init(flags.ray_address, logging_level=level)
        else:
            init(num_cpus=cpus, num_gpus=0 if flags.target == "cpu" else None, logging_level=level)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    try:
        yield ray
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _proxy(flags: SimpleNamespace, port: int) -> Iterator[None]:
    """Starts Ray Serve unless it runs, and leaves a cluster that is not ours as it was."""
    from ray import serve
    from ray.serve.context import _get_global_client

    if running := _get_global_client(raise_if_no_controller_running=False):
        host, taken = running.http_config.host, running.http_config.port
        if (host, taken) != (flags.host, port):
            raise Error(f"Ray Serve already listens in this cluster; to serve there, give --host={host} --port={taken}")
    else:
        options = {"host": flags.host, "port": port}
        serve.start(proxy_location="HeadOnly", http_options=options, logging_config=None if flags.verbose else _QUIET)
    try:
        yield
    finally:
        if flags.ray_address and not running and not serve.status().applications:
            serve.shutdown()


def _announce(flags: SimpleNamespace, port: int, target: str) -> None:
    url = f"http://[{flags.host}]:{port}" if ":" in flags.host else f"http://{flags.host}:{port}"
    if flags.json:
        print(json.dumps({"url": url, "model": flags.name, "target": target, "replicas": flags.replicas}), flush=True)
    else:
        replicas = f"{flags.replicas} replica{'s' * (flags.replicas > 1)}"
        print(f"Serving {url}/v2/models/{flags.name} with {replicas} on {target}. Ctrl-C stops it.", flush=True)
