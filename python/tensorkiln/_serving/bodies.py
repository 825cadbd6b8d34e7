"""HTTP bodies over ASGI: reading one within a limit, and sending a reply."""

import zlib
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from .protocol import Refusal, Reply, read_length

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]

_WINDOW_BITS = {"deflate": zlib.MAX_WBITS, "gzip": zlib.MAX_WBITS + 16}


def find_header(scope: Message, name: str) -> str | None:
    return next((value.decode("latin-1") for key, value in scope["headers"] if key == name.encode()), None)


def _too_large(limit: int) -> Refusal:
    return Refusal(f"the request is larger than {limit} bytes; send fewer rows, or raise --maxRequestSize", 413)


async def read_body(scope: Message, receive: Receive, limit: int) -> bytes:
    """Stops as soon as the body is known to be too large."""
    if read_length("Content-Length", find_header(scope, "content-length") or "0") > limit:
        raise _too_large(limit)
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise Refusal("the client left before it had sent the request")
        body += message.get("body", b"")
        if len(body) > limit:
            raise _too_large(limit)
        if not message.get("more_body"):
            return bytes(body)


def decompress(body: bytes, encoding: str | None, limit: int) -> bytes:
    encoding = (encoding or "identity").lower()
    if encoding == "identity":
        return body
    if encoding not in _WINDOW_BITS:
        raise Refusal(f"Content-Encoding {encoding[:40]!r} is unknown; use gzip, deflate or none", 415)
    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        plain = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise Refusal(f"the body is not valid {encoding} ({error})") from None
    if len(plain) > limit:
        raise _too_large(limit)
    if not stream.eof or stream.unused_data:
        raise Refusal(f"the body is not one whole {encoding} stream")
    return plain


async def send_reply(send: Send, reply: Reply) -> None:
    headers = {**reply.headers, "content-length": str(len(reply.body))}
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": reply.status, "headers": encoded})
    await send({"type": "http.response.body", "body": reply.body})


class BodyLimit:
    """Middleware that passes on only whole requests within the limit."""

    def __init__(self, app: Application, limit: int) -> None:
        self._app, self._limit = app, limit

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            unread = [await read_body(scope, receive, self._limit)]
        except Refusal as refusal:
            return await send_reply(send, refusal.reply())

        async def replay() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        await self._app(scope, replay, send)
