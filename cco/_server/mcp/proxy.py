"""Relays every message between an MCP client and a server, and holds back only tool calls."""

import logging
import uuid

import anyio
from anyio.abc import TaskGroup
from mcp.types import (
    CONNECTION_CLOSED,
    INVALID_REQUEST,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
)

from cco._gate.calls import ToolCall
from cco._server.mcp.calls import GatedCalls
from cco._server.mcp.content import text_of
from cco._server.mcp.wire import CANCELLED, Peer, Reply, error, member

_LAST_REPLIES = 10.0  # seconds, for the requests that are open when the server goes
# Soon after it closes its end a client kills us, and by then we must have stopped the server.
_AFTER_THE_CLIENT = 1.0
_POLL = 0.02
# How these are shown in the history: as a call to a tool, with one argument.
_READS = {"resources/read": ("read_resource", "uri"), "prompts/get": ("get_prompt", "name")}
_LONGEST_NAME = 4096
_ENDLESS = "subscriptions/listen"


class Proxy:
    def __init__(self, client: Peer, server: Peer, calls: GatedCalls) -> None:
        self._client, self._server, self._calls = client, server, calls
        # The client's requests that have no reply yet, by their ids as text.
        self._relayed: dict[str, JSONRPCRequest] = {}
        self._gated: dict[str, anyio.CancelScope] = {}
        self.server_went_first = False

    async def run(self) -> None:
        """Until either end goes, and the client has had a reply to what it asked."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._serve_client, tasks)
            async for message in self._server.messages():
                await self._from_server(message)
            self.server_went_first = not self._client.is_gone
            while self._relayed:
                _, request = self._relayed.popitem()
                await self._client.send(
                    error(request.id, CONNECTION_CLOSED, "The MCP server has stopped.")
                )
            await self._end(tasks, _LAST_REPLIES)

    async def _serve_client(self, tasks: TaskGroup) -> None:
        async for message in self._client.messages():
            await self._from_client(message, tasks)
        with anyio.move_on_after(_LAST_REPLIES):  # as when requests are piped in at the start
            while self._owes_replies() and not self._server.has_spoken:
                await anyio.sleep(_POLL)
        await self._end(tasks, _AFTER_THE_CLIENT)

    async def _end(self, tasks: TaskGroup, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            while self._owes_replies():
                await anyio.sleep(_POLL)
        tasks.cancel_scope.cancel()

    def _owes_replies(self) -> bool:
        return bool(self._gated) or any(one.method != _ENDLESS for one in self._relayed.values())

    async def _from_client(self, message: JSONRPCMessage, tasks: TaskGroup) -> None:
        if isinstance(message, JSONRPCRequest):
            id = str(message.id)
            if id in self._gated or id in self._relayed:  # its reply could pass for the other's
                await self._client.send(error(message.id, INVALID_REQUEST, "The id is in use."))
                return
            if _calls_a_tool(message):
                self._gated[id] = anyio.CancelScope()
                tasks.start_soon(self._gate, message)
                return
            self._relayed[id] = message
            if message.method == "initialize":
                self._calls.handshake = message.params or {}
        elif isinstance(message, JSONRPCNotification):
            if _calls_a_tool(message):
                logging.getLogger("cco").warning("A tool call without an id was dropped.")
                return
            if message.method == CANCELLED:
                id = str(member(message.params, "requestId"))
                self._relayed.pop(id, None)
                if id in self._gated:
                    self._gated[id].cancel()
        await self._server.send(message)

    async def _gate(self, request: JSONRPCRequest) -> None:
        try:
            with self._gated[str(request.id)]:
                await self._client.send(await self._calls.reply_to(request))
        finally:
            del self._gated[str(request.id)]

    async def _from_server(self, message: JSONRPCMessage) -> None:
        id = str(message.id) if isinstance(message, Reply) else None
        if isinstance(message, JSONRPCNotification) and message.method == CANCELLED:
            ended = self._relayed.get(str(member(message.params, "requestId")))
            id = str(ended.id) if ended and ended.method == _ENDLESS else None
        request = None if id is None else self._relayed.get(id)
        if request and isinstance(message, Reply):
            await self._note(request, message)
        await self._client.send(message)
        if request:
            self._relayed.pop(str(request.id), None)

    async def _note(self, request: JSONRPCRequest, reply: Reply) -> None:
        """The overseers must have read a text before the agent can act on it."""
        if request.method in _READS:
            tool, key = _READS[request.method]
            what = {key: str(member(request.params, key))[:_LONGEST_NAME]}
            await self._calls.remember(ToolCall(uuid.uuid4().hex, tool, what), text_of(reply))
        elif request.method in ("tasks/get", "tasks/result"):
            await self._calls.note_task(request, reply)


def _calls_a_tool(message: JSONRPCRequest | JSONRPCNotification) -> bool:
    return message.method.strip().casefold() == "tools/call"
