"""The Ray Serve deployment."""

import ipaddress
import os
from collections.abc import Sequence
from typing import Any

from .._serving.bodies import BodyLimit
from .._serving.metrics import Counts
from .._serving.service import Service, Settings
from ._workers import open_engine

_LIMIT_VARIABLE = "KILN_MAX_REQUEST_BYTES"
_COUNTS_TIMEOUT_SECONDS = 5
DEFAULT_QUEUE = 256


def application(
    model: Any,
    *,
    name: str,
    max_batch: int = Settings.max_batch,
    max_delay_ms: float = Settings.max_delay_ms,
    max_request_bytes: int = Settings.max_request_bytes,
    deployment: dict[str, Any] | None = None,
    **options: Any,
) -> Any:
    """An application for `ray.serve.run` that speaks the Open Inference protocol.

    Args:
        model: As for `Predictor`, and so are `options`.
        name: The model's name in URLs.
        max_batch: The most rows that requests are joined into, within the profiles. 1 joins none.
        max_delay_ms: How long a request may wait for others.
        max_request_bytes: The largest body, before and after decompression.
        deployment: Keywords of `ray.serve.deployment`, such as `num_replicas` and `ray_actor_options`.
    """
    from ray import serve

    settings = Settings(name, max_batch, max_delay_ms, max_request_bytes)
    # A replica holds one batch that runs and one that fills. Ray's default of 5 would fill none.
    defaults = {"name": name, "max_ongoing_requests": max(2 * max_batch, 8), "max_queued_requests": DEFAULT_QUEUE}
    return serve.deployment(**defaults | (deployment or {}))(Replica).bind([model], settings, options)


class _ReplicaService(Service):
    _peers: Any = None

    async def all_counts(self) -> Sequence[Counts]:
        from ray import serve

        if self._peers is None:
            context = serve.get_replica_context()
            self._peers = serve.get_deployment_handle(context.deployment, context.app_name)
        asked = self._peers.broadcast("counts")
        answers = await asked.results_async(timeout_s=_COUNTS_TIMEOUT_SECONDS, return_exceptions=True)
        return [answer for answer in answers if isinstance(answer, Counts)]


class Replica:
    def __init__(self, model: list[Any], settings: Settings, options: dict[str, Any]) -> None:
        from ray import serve

        _keep_replica_on_loopback()
        self._id = serve.get_replica_context().replica_id.unique_id
        self._service = _ReplicaService(open_engine(model[0], **options), settings)

    async def __call__(self, request: Any) -> Any:
        from starlette.responses import Response

        reply = await self._service.answer(request.scope, request.receive)
        return Response(reply.body, reply.status, reply.headers)

    async def counts(self) -> Counts:
        return self._service.metrics.counts(self._id)

    async def check_health(self) -> None:
        """Ray Serve replaces a replica that raises here."""
        if self._service.fault:
            raise self._service.fault


def _keep_replica_on_loopback() -> None:
    """After the constructor, Ray opens a gRPC port on every interface, even on a loopback node. It has no option."""
    import ray
    from ray.serve._private import replica

    address, add_port = ray.util.get_node_ip_address(), replica.add_port_to_grpc_server
    if ipaddress.ip_address(address).is_loopback:
        host = f"[{address}]" if ":" in address else address
        replica.add_port_to_grpc_server = lambda server, where: add_port(server, where.replace("[::]", host))


def limit_proxies(max_request_bytes: int) -> None:
    """For a cluster that is yet to start. Left alone, a proxy takes in any amount while it waits for a replica."""
    os.environ["RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"] = f"{__name__}.{proxy_middleware.__name__}"
    os.environ[_LIMIT_VARIABLE] = str(max_request_bytes)


def proxy_middleware() -> list[Any]:
    from starlette.middleware import Middleware

    return [Middleware(BodyLimit, limit=int(os.environ[_LIMIT_VARIABLE]))]
