"""The endpoints of one replica."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from .. import _native
from .._engine import Engine
from .._errors import Error
from .batching import Batcher
from .bodies import Message, Receive, decompress, find_header, read_body
from .metrics import Counts, Metrics, write_metrics
from .protocol import JSON_LENGTH, VERSION, Refusal, Reply, describe_ports, json_reply, read_request, write_reply

_MODEL_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(/ready|/infer)?")
_STATUSES = {"invalid_argument": 400, "invalid_model": 400, "unsupported": 400, "out_of_memory": 503}


@dataclass(frozen=True)
class Settings:
    name: str
    max_batch: int = 32
    max_delay_ms: float = 2
    max_request_bytes: int = 64 << 20

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name, re.ASCII):
            raise Error(f"{self.name!r} cannot be a model's name in a URL; give one of letters, digits and _ . -")
        for name, least in [("max_batch", 1), ("max_delay_ms", 0), ("max_request_bytes", 1)]:
            if not getattr(self, name) >= least:
                raise Error(f"{name} is {getattr(self, name)}; give {least} or more")


class Service:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        if engine.missing_weights:
            raise Error(f"the engine was saved without weights, such as {engine.missing_weights[0]!r}; refit it first")
        self.metrics = Metrics()
        self.fault: Error | None = None  # A device that has failed stays so, for the life of the process.
        self._settings, self._inputs, self._outputs = settings, engine.inputs, engine.outputs
        self._batcher = Batcher(engine, settings.max_batch, settings.max_delay_ms / 1e3, self.metrics)
        self._metadata = {
            "name": settings.name,
            "versions": [VERSION],
            "platform": f"tensorkiln_{engine.target}",
            "inputs": describe_ports("input", engine.inputs),
            "outputs": describe_ports("output", engine.outputs),
        }

    async def all_counts(self) -> Sequence[Counts]:
        """Those of every replica, for a subclass that knows of others."""
        return [self.metrics.counts("0")]

    async def answer(self, scope: Message, receive: Receive) -> Reply:
        """The reply to an ASGI request."""
        try:
            endpoint = self._endpoint(scope["path"].removeprefix(scope.get("root_path", "").rstrip("/")))
        except Refusal as refusal:
            return refusal.reply()
        method = "POST" if endpoint == "/infer" else "GET"
        if scope["method"] != method:
            reply = Refusal(f"this endpoint takes {method}", 405).reply()
            reply.headers["allow"] = method
            return reply
        match endpoint:
            case "/infer":
                return await self._counted_infer(scope, receive)
            case "/v2":
                extensions = ["binary_tensor_data"]
                return json_reply({"name": "tensorkiln", "version": _native.version(), "extensions": extensions})
            case "/v2/health/live":
                return json_reply({"live": True})
            case "/v2/health/ready" | "/ready":
                ready = self.fault is None
                return json_reply({"name": self._settings.name, "ready": ready}, 200 if ready else 503)
            case "/metrics":
                text = write_metrics(self._settings.name, await self.all_counts())
                return Reply(200, text.encode(), {"content-type": "text/plain; version=0.0.4"})
        return json_reply(self._metadata)

    def _endpoint(self, path: str) -> str:
        """The path, less the part that names the model."""
        name = self._settings.name
        if path in ("/v2", "/v2/health/live", "/v2/health/ready", "/metrics"):
            return path
        if not (found := _MODEL_PATH.fullmatch(path)):
            raise Refusal(f"there is no such endpoint; inference is at /v2/models/{name}/infer", 404)
        if found[1] != name:
            raise Refusal(f"there is no model {found[1]!r}; this server has {name!r}", 404)
        if found[2] not in (None, VERSION):
            raise Refusal(f"model {name!r} has no version {found[2]!r}; its only one is {VERSION}", 404)
        return found[3] or ""

    async def _counted_infer(self, scope: Message, receive: Receive) -> Reply:
        start = time.monotonic()
        try:
            reply = await self._infer(scope, receive)
        except Refusal as refusal:
            reply = refusal.reply()
        self.metrics.count_request(reply.status)
        self.metrics.observe("request_seconds", time.monotonic() - start)
        return reply

    async def _infer(self, scope: Message, receive: Receive) -> Reply:
        limit = self._settings.max_request_bytes
        body = decompress(await read_body(scope, receive, limit), find_header(scope, "content-encoding"), limit)
        request = read_request(body, find_header(scope, JSON_LENGTH), self._inputs, self._outputs)
        try:
            results = await self._batcher.run(request.inputs)
        except (Error, MemoryError) as error:
            failure = error if isinstance(error, Error) else Error("the outputs do not fit in memory", "out_of_memory")
            if failure.code == "device_error":
                self.fault = failure
            # The engine may name only the node that failed.
            given = ", ".join(f"{name!r} {list(array.shape)}" for name, array in request.inputs.items())
            raise Refusal(f"{failure} (inputs: {given})", _STATUSES.get(failure.code, 500)) from None
        return write_reply(self._settings.name, request, results)
