"""`cco mcp` between the official client and real servers."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from typing import Annotated

import pytest

pytest.importorskip("mcp")

from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp_world import ASK, PATIENCE, YES, in_event_loop, proxied, the_ask
from pydantic import BaseModel

import cco
from cco._gate.config import GateConfig
from cco._gate.review_queue import ReviewQueue
from cco._server.mcp import command
from cco._server.settings import Settings
from cco._server.stores import in_force, tiers_for

CCO = ["-c", "import sys; from cco.experiments._cli.main import main; sys.exit(main())", "mcp"]
VERSIONS = {"legacy": "2025-11-25", "auto": "2026-07-28"}


class Person:
    def __init__(self):
        self.answers, self.prompts = [], []

    async def __call__(self, context, params):
        self.prompts.append(params.message)
        return types.ElicitResult(**self.answers.pop(0))


@pytest.fixture
def git(tmp_path):
    (repository := tmp_path / "repository").mkdir()

    def run(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=repository, text=True).strip()

    run("init", "--quiet", "--initial-branch=main")
    run("config", "user.name", "Test")
    run("config", "user.email", "test@example.org")
    run("commit", "--quiet", "--allow-empty", "--message=First")
    (repository / "a.txt").write_text("a\n")
    run.path = repository
    return run


@pytest.mark.slow
@pytest.mark.parametrize("mode", VERSIONS)
@in_event_loop
async def test_the_reference_git_server(mode, git, tmp_path):
    pytest.importorskip("mcp_server_git")
    options = ["--audit", "none", "--trust-hints", "--irreversible", "git_create_branch"]
    arguments = [*CCO, *options, "--", sys.executable, "-m", "mcp_server_git", "-r", str(git.path)]
    proxy = StdioServerParameters(
        command=sys.executable, args=arguments, env={"HOME": str(tmp_path)}
    )
    person, store = Person(), str(tmp_path / ".cco" / "mcp.db")

    async def call(tool, answer=None, **arguments):
        person.answers = [answer] if answer else []
        result = await client.call_tool(tool, {"repo_path": str(git.path), **arguments})
        assert not person.answers
        return result.is_error, result.content[0].text

    log = (tmp_path / "log").open("w")
    async with Client(stdio_client(proxy, log), mode=mode, elicitation_callback=person) as client:
        assert client.protocol_version == VERSIONS[mode]
        assert "a.txt" in (await call("git_status"))[1]
        assert await call("git_add", files=["a.txt"]) == (False, "Files staged successfully")
        assert not (await call("git_create_branch", YES, branch_name="approved"))[0]
        no = {"action": "accept", "content": {"approve": False, "comment": "Stay on main"}}
        failed, told = await call("git_create_branch", no, branch_name="rejected")
        assert failed
        assert "Stay on main" in told
        assert (await call("git_reset", {"action": "cancel"}))[0]  # its hint says destructive
        assert git("branch", "--format=%(refname:short)").split() == ["approved", "main"]
        assert git("diff", "--cached", "--name-only") == "a.txt"
        assert len((await client.list_tools()).tools) >= 10

        # The server runs this hook itself, and so dies after its commit and before its reply.
        (hook := git.path / ".git" / "hooks" / "post-commit").write_text(
            "#!/bin/sh\nkill -9 $PPID\n"
        )
        hook.chmod(0o700)
        with pytest.raises(MCPError, match="may have taken effect"):
            await call("git_commit", message="Second")
    assert git("log", "--format=%s").split() == ["Second", "First"]

    with log, ReviewQueue(store) as queue:
        assert [(one.cause, one.approved, one.claimed) for one in queue.verdicts()] == [
            ("read", None, False),
            ("allowed", None, True),
            ("irreversible", True, True),
            ("irreversible", False, False),
            ("irreversible", None, False),
            ("allowed", None, True),
        ]
        if mode == "legacy":
            return
        # The client starts it again, this time with no way to show a form.
        async with Client(stdio_client(proxy, log), mode=mode) as client:
            retry = asyncio.create_task(call("git_commit", message="Second"))
            ask = await the_ask(queue)
            assert ask.cause == "already started"
            queue.resolve(ask.id, False)
            assert "may have taken effect" in (await retry)[1]
    logged = (tmp_path / "log").read_text()
    assert f"cco review {store}" in logged
    assert "cco: The MCP server has stopped." in logged
    assert "Traceback" not in logged
    assert (tmp_path / ".cco").stat().st_mode & 0o077 == 0


class Colour(BaseModel):
    name: str


def ask_for_a_colour() -> Elicit[Colour]:
    return Elicit("Which colour?", Colour)


@pytest.mark.parametrize("mode", VERSIONS)
@in_event_loop
async def test_a_server_that_asks_questions_of_its_own(mode):
    server, person, progress = MCPServer("paint", instructions="Paint well."), Person(), []

    @server.tool()
    async def paint(colour: Annotated[Colour, Resolve(ask_for_a_colour)], ctx: Context) -> Colour:
        await ctx.report_progress(1, 2)
        return colour

    @server.resource("paint://stock")
    def stock() -> str:
        return "Red"

    async def note(done, total, message):
        progress.append(done)

    async with proxied(ASK) as (gate, to_proxy, from_proxy):
        inner = server._lowlevel_server
        serving = asyncio.create_task(inner.run(*from_proxy, inner.create_initialization_options()))
        async with Client(nullcontext(to_proxy), mode=mode, elicitation_callback=person) as client:
            assert (client.protocol_version, client.instructions) == (VERSIONS[mode], "Paint well.")
            assert (await client.read_resource("paint://stock")).contents[0].text == "Red"
            person.answers = [YES, {"action": "accept", "content": {"name": "red"}}]
            result = await client.call_tool("paint", {}, progress_callback=note)
        assert result.structured_content == {"name": "red"}
        assert person.prompts[1:] == ["Which colour?"]
        assert progress[-1] == 1
        assert progress == sorted(set(progress))
        assert len(gate.verdicts()) == 1
        serving.cancel()


ECHO = """
import json, os, sys
print("A banner that is no JSON", flush=True)
print("From the server's log", file=sys.stderr, flush=True)
for line in sys.stdin:
    request = json.loads(line)
    result = {"tools": [], "received": request, "env": dict(os.environ), "argv": sys.argv[1:]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
NOISY = """
import os
print("On import")
def overseer(messages, calls):
    os.write(1, b"On a call\\n")
    return [0.0 for _ in calls]
"""


@pytest.mark.slow
def test_the_process_keeps_its_streams_and_its_secrets_apart(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "pay"}}
    lines = [[call | {"id": "batch"}], "no message", call | {"id": 1}]
    options = ["--store", "s.db", "--audit", "none", "--overseer", "noisy:overseer"]
    with subprocess.Popen(
        [sys.executable, *CCO, *options, "--", sys.executable, "-c", ECHO, "--store", "a b"],
        env=os.environ | {"API_KEY": "theirs", "CCO_REVIEWER_TOKEN": "ours"},
        cwd=tmp_path,
        text=True,
        **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
    ) as proxy:
        print(*map(json.dumps, lines), sep="\n", file=proxy.stdin, flush=True)
        batch, reply = (json.loads(proxy.stdout.readline()) for _ in range(2))
        rest, logged = proxy.communicate(timeout=PATIENCE)
    assert (proxy.returncode, rest) == (0, "")
    assert batch["error"]["code"] == types.INVALID_REQUEST
    assert reply["result"]["received"] == lines[-1]
    assert reply["result"]["argv"] == ["--store", "a b"]
    assert reply["result"]["env"]["API_KEY"] == "theirs"
    assert "CCO_REVIEWER_TOKEN" not in reply["result"]["env"]
    assert all(words in logged for words in ("On import", "On a call", "the server's log"))
    assert "Traceback" not in logged


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["--", "no-such-server"], "cannot start 'no-such-server': No such file"),
        (["--wait", "-1", "--", "no-such-server"], "--wait"),
        (["--config", "episodes.toml", "--new-period", "--", "no-such-server"], "no conversations"),
        (["--budget", "10%", "--", "no-such-server"], "--new-period"),
        (["--audit", "adaptive", "--", "no-such-server"], "--new-period"),
        ([], "Missing argument"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_a_shared_store_alone(cli, tmp_path, arguments, why):
    (tmp_path / "episodes.toml").write_text('budget = {rate = 0.1, per = "episode"}')
    with cco.Gate(0.02, audit=cco.Audit(0.5), store="shared.db") as theirs:
        status, out, err = cli("mcp", "--store", "shared.db", *arguments)
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert why in err
        assert theirs.check(cco.ToolCall("1", "pay")).action in ("allow", "ask")


def test_a_new_audit_keeps_the_stores_rate(cli):
    with cco.Gate(0.02, store="shared.db") as theirs:
        theirs.check(cco.ToolCall("1", "pay"))
    cli("mcp", "--store", "shared.db", "--audit", "none", "--new-period", "--", "no-such-server")
    assert in_force("shared.db") == GateConfig.of("live", 0.02, None)


def test_a_new_period_begins_when_that_is_asked_for(cli):
    with cco.Gate(0.02, store="shared.db") as theirs:
        cli(
            "mcp", "--store", "shared.db", "--budget", "10%", "--new-period", "--", "no-such-server"
        )
        with pytest.raises(ValueError, match="new period"):
            theirs.check(cco.ToolCall("1", "pay"))


@pytest.mark.slow
@in_event_loop
async def test_a_proxy_with_no_tier_takes_the_stores_vetoes_and_leaves_them(git, tmp_path):
    pytest.importorskip("mcp_server_git")
    store, tiers = str(tmp_path / "gate.db"), {"git_add": "deny"}
    cco.Gate(store=store, tiers=tiers, audit=None).close()
    arguments = [*CCO, "--store", store, "--", sys.executable, "-m", "mcp_server_git"]
    proxy = StdioServerParameters(command=sys.executable, args=arguments)
    with (tmp_path / "log").open("w") as log:
        async with Client(stdio_client(proxy, log)) as client:
            files = {"repo_path": str(git.path), "files": ["a.txt"]}
            assert (await client.call_tool("git_add", files)).is_error
    assert not git("diff", "--cached", "--name-only")
    assert "taken from the store: 'git_add' is deny." in (tmp_path / "log").read_text()
    assert tiers_for(Settings(store=store)) == tiers


def test_an_episode_is_the_commands_own_and_shows_no_argument():
    one, same, other = (command._episode_for(["/bin/uvx", key]) for key in ("k1", "k1", "k2"))
    assert one == same != other
    assert one.startswith("uvx-")
    assert "k1" not in one


def test_a_server_never_gets_the_password_of_the_store(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "secret")
    assert "PGPASSWORD" not in command._environment("postgresql://ann@127.0.0.1/gate")
    assert command._environment("/home/ann/gate.db")["PGPASSWORD"] == "secret"
    assert "secret" not in command._how_to_answer("postgresql://ann:secret@127.0.0.1/gate")
