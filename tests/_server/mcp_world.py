"""The proxy in this process, between a client and a server that a test plays itself."""

import asyncio
import functools
import inspect
import itertools
import math
from contextlib import asynccontextmanager

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import (
    CLIENT_CAPABILITIES_META_KEY,
    PROTOCOL_VERSION_META_KEY,
    jsonrpc_message_adapter,
)

import cco
from cco._server.mcp.calls import Asking, GatedCalls
from cco._server.mcp.hints import ServerTools
from cco._server.mcp.proxy import Proxy
from cco._server.mcp.session import Session
from cco._server.mcp.wire import Peer
from cco.overseers._calls.proxy_panel import proxy_panel

PATIENCE = 180  # seconds; only a test that fails waits so long
YES = {"action": "accept", "content": {"approve": True}}
ASK = {"*": "irreversible"}


def in_event_loop(test):
    @functools.wraps(test)
    def run(*arguments, **named):
        asyncio.run(asyncio.wait_for(test(*arguments, **named), PATIENCE))

    run.__signature__ = inspect.signature(test)
    return run


def pipe():
    """The two ends of a connection, each as a stream to read and one to write."""
    (there, arrives), (back, returns) = (
        anyio.create_memory_object_stream(math.inf) for _ in range(2)
    )
    return (returns, there), (arrives, back)


@asynccontextmanager
async def proxied(tiers=None, *, trusted=False, wait=PATIENCE, prompts=True, **options):
    """Gives the gate, and the client's and the server's streams."""
    (client, to_client), (server, to_server) = pipe(), pipe()
    tools = ServerTools()
    options = {"overseers": proxy_panel(), "audit": None} | options
    with cco.Gate(0.05, tiers=tools.tiers(tiers or {}, trusted), **options) as gate:
        peers, session = (Peer(*to_client), Peer(*to_server)), Session(gate, "server")
        calls = GatedCalls(*peers, session, tools, Asking(prompts, wait, "cco review /the/store"))
        running = asyncio.create_task(Proxy(*peers, calls).run())
        try:
            yield gate, client, server
        finally:
            for stream in (client[1], server[1]):
                stream.close()
            await running
            session.close()
            for stream in (client[0], server[0], *to_client, *to_server):
                stream.close()


class End:
    def __init__(self, streams):
        self.incoming, self.outgoing = streams

    def send(self, **message):
        parsed = jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **message})
        self.outgoing.send_nowait(SessionMessage(parsed))

    async def next(self):
        message = (await self.incoming.receive()).message.model_dump(exclude_unset=True)
        del message["jsonrpc"]
        return message


class Server(End):
    """It lists its tools a page each, and answers a call unless `holds` is set."""

    def __init__(self, streams):
        super().__init__(streams)
        self.tools = [{"name": "pay", "inputSchema": {"type": "object"}}]
        self.calls, self.holds, self.received = [], False, asyncio.Queue()
        self.says = "Done"

    async def serve(self):
        while True:
            message = await self.next()
            method, params = message.get("method"), message.get("params", {})
            if method == "tools/list" and self.tools is None:
                self.send(id=message["id"], error={"code": -32603, "message": "No list."})
            elif method == "tools/list":
                page = int(params.get("cursor", 0))
                more = {"nextCursor": str(page + 1)} if page + 1 < len(self.tools) else {}
                self.send(id=message["id"], result={"tools": [self.tools[page]], **more})
            elif method == "tools/call" and not self.holds:
                self.calls.append(params)
                self.send(id=message["id"], result=text(self.says))
            else:
                self.calls += [params] if method == "tools/call" else []
                self.received.put_nowait(message)


class Client(End):
    def __init__(self, streams, modern, capabilities):
        super().__init__(streams)
        self._ids, self.modern, self._meta = itertools.count(1), modern, {}
        if modern:
            self._meta[PROTOCOL_VERSION_META_KEY] = "2026-07-28"
            self._meta[CLIENT_CAPABILITIES_META_KEY] = capabilities

    def start(self, tool="pay", arguments=None, meta=None, **more):
        params = {"name": tool, "arguments": arguments or {}, "_meta": self._meta | (meta or {})}
        self.send(id=(id := next(self._ids)), method="tools/call", params=params | more)
        return id

    async def call(self, *arguments, **more):
        self.start(*arguments, **more)
        return await self.next()

    async def answering(self, answer, tool="pay", arguments=None, meanwhile=lambda: None):
        """Gives the prompt's text, and the reply to the call."""
        asked = await self.call(tool, arguments)
        meanwhile()
        if not self.modern:
            self.send(id=asked["id"], result=answer)
            return asked["params"]["message"], await self.next()
        ((key, form),) = asked["result"]["inputRequests"].items()
        state = asked["result"]["requestState"]
        reply = await self.call(tool, arguments, requestState=state, inputResponses={key: answer})
        return form["params"]["message"], reply


@asynccontextmanager
async def played(*arguments, modern=False, elicitation=None, **options):
    capabilities = {} if elicitation is None else {"elicitation": elicitation}
    async with proxied(*arguments, **options) as (gate, client, server):
        client, server = Client(client, modern, capabilities), Server(server)
        serving = asyncio.create_task(server.serve())
        if not modern:
            client.send(id=0, method="initialize", params={"capabilities": capabilities})
            server.send(id=(await server.received.get())["id"], result={})
            await client.next()
        try:
            yield gate, client, server
        finally:
            serving.cancel()


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def said(reply):
    return reply["error"]["message"] if "error" in reply else reply["result"]["content"][0]["text"]


async def the_ask(gate):
    while not (asks := [verdict for verdict in gate.verdicts() if verdict.waiting]):
        await asyncio.sleep(0.01)
    (ask,) = asks
    return ask
