"""Starting Ray so that it talks to nobody else."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def private_nodes() -> Iterator[dict[str, Any]]:
    """Gives the keywords for a node. Nodes started inside the block with them keep to this machine."""
    # Processes that Ray starts later inherit these, so they stay set.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Despite its name this holds on Linux too. Without it Ray replaces even an explicit loopback address with the one
    # that it finds by connecting a socket to a public name server.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    from ray._private import node, ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray had been imported
    # With no dashboard and no usage statistics Ray still starts the dashboard's process, only to have it ask three
    # clouds' metadata addresses where it runs. There is no switch. Should the method go, this fails and starts nothing.
    with mock.patch.object(node.Node, "start_api_server", lambda *_, **__: None):
        # The search for TPUs would ask a metadata address too.
        yield {"include_dashboard": False, "resources": {"TPU": 0}}


def init(**options: Any) -> Any:
    """`ray.init` for a new cluster of this machine alone, on loopback, with no dashboard, reports or cloud probes."""
    with private_nodes() as private:
        import ray

        private["resources"] |= options.pop("resources", None) or {}
        return ray.init("local", _node_ip_address=LOOPBACK, **private, **options)
