"""One end of the proxy, the client or the server, as a stream of JSON-RPC messages."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import (
    INVALID_REQUEST,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    RequestId,
)
from pydantic import ValidationError

Json = dict[str, Any]
Reply = JSONRPCResponse | JSONRPCError

CANCELLED = "notifications/cancelled"

_OWN_ID = "cco-request-"


class Peer:
    """Replies that the proxy waits for are taken out of the stream. The rest is yielded."""

    def __init__(self, incoming: Any, outgoing: Any) -> None:
        """They are the two streams of one of the `mcp` package's transports."""
        self._incoming, self._outgoing = incoming, outgoing
        self._expected: dict[str, asyncio.Future[Reply | None]] = {}
        self.has_spoken = self.is_gone = False

    async def messages(self) -> AsyncIterator[JSONRPCMessage]:
        """Until it goes. What cannot be parsed is never passed on."""
        with suppress(anyio.ClosedResourceError):
            async for item in self._incoming:
                if isinstance(item, SessionMessage):
                    self.has_spoken = True
                    if not self._take(item.message):
                        yield item.message
                elif isinstance(item, ValidationError) and type(item.errors()[0]["input"]) is list:
                    await self.send(error(None, INVALID_REQUEST, "Batches are not supported."))
        self.is_gone = True
        for future in self._expected.values():
            if not future.done():
                future.set_result(None)

    async def send(self, message: JSONRPCMessage) -> None:
        """A peer that has gone is noticed where its messages are read."""
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            await self._outgoing.send(SessionMessage(message))

    async def notify(self, method: str, params: Json) -> None:
        await self.send(JSONRPCNotification(jsonrpc="2.0", method=method, params=params))

    async def ask(self, request: JSONRPCRequest) -> Reply | None:
        """None if the peer goes before it replies."""
        with self.expecting(request.id) as reply:
            await self.send(request)
            return await reply

    @contextmanager
    def expecting(self, id: RequestId) -> Iterator[asyncio.Future[Reply | None]]:
        # By its text, since some peers turn 7 into "7".
        future = self._expected[str(id)] = asyncio.get_running_loop().create_future()
        if self.is_gone:
            future.set_result(None)
        try:
            yield future
        finally:
            del self._expected[str(id)]

    def _take(self, message: JSONRPCMessage) -> bool:
        if not isinstance(message, Reply):
            return False
        future = self._expected.get(str(message.id))
        if future and not future.done():
            future.set_result(message)
        return future is not None or str(message.id).startswith(_OWN_ID)


def own_request(method: str, params: Json) -> JSONRPCRequest:
    """Its id is one that neither peer would use, or could guess."""
    return JSONRPCRequest(
        jsonrpc="2.0", id=_OWN_ID + uuid.uuid4().hex, method=method, params=params
    )


def result(id: RequestId, content: Json) -> JSONRPCResponse:
    return JSONRPCResponse(jsonrpc="2.0", id=id, result=content)


def error(id: RequestId | None, code: int, message: str) -> JSONRPCError:
    return JSONRPCError(jsonrpc="2.0", id=id, error=ErrorData(code=code, message=message))


def member(value: object, *keys: str) -> Any:
    """What is nested under these keys, or None. Neither peer is trusted to keep to the schema."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
