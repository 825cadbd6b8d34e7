"""Small, private Ray clusters, and `kiln serve` as a process."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time

import psutil
import pytest

from tensorkiln.ray._cluster import LOOPBACK, private_nodes

PATIENCE_SECONDS = 300


@pytest.fixture(scope="module", autouse=True)
def ray_environment(build_folder):
    # Ray's sockets need a shorter path than pytest's folders have.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("PYTHONPATH", str(build_folder / "python"))
        patch.setenv("KILN_PYTHON", sys.executable)
        patch.setenv("no_proxy", LOOPBACK)
        # An earlier module's cluster has set these, and what is tested here must set them itself.
        for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
            os.environ.pop(name, None)
        if "ray" not in sys.modules:  # which reads it once. Without one it would write a token into the home folder.
            os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        yield


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def two_nodes(cpus):
    """A cluster that this process has joined."""
    with private_nodes() as private:
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=cpus, node_ip_address=LOOPBACK, **private)
            ray.init(cluster.address)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@contextlib.contextmanager
def kiln_serve(build_folder, *arguments):
    """Gives the process and its HOST:PORT. Ctrl-C must then end it, and all that it started."""
    command = [build_folder / "kiln", "serve", *arguments, "--port=0", "--target=cpu", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            announcement = next(line for line in process.stdout if line.startswith("{"))
            yield process, json.loads(announcement)["url"].removeprefix("http://")
            started = family(process)
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(PATIENCE_SECONDS) == 0
            wait_for(lambda: not any(map(_is_alive, started)))
        finally:
            process.terminate()


def family(process):
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
