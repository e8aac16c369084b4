"""The gate's service on 127.0.0.1: as a real `cco serve`, or on a thread of the test's process."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

for _module in ("fastapi", "prometheus_client", "uvicorn"):
    pytest.importorskip(_module)
httpx = pytest.importorskip("httpx")

AGENT, REVIEWER = "agent-token", "reviewer-token"
TOKENS = {"CCO_AGENT_TOKEN": AGENT, "CCO_REVIEWER_TOKEN": REVIEWER}
MESSAGES = [{"role": "user", "content": "Please refund order 17."}]

_MAIN = "import sys; from cco.experiments._cli.main import main; sys.exit(main())"


def client(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    # Plain HTTP needs no certificates, which take long to load.
    return httpx.Client(base_url=url, headers=headers, timeout=90, trust_env=False, verify=False)


def until(condition, seconds=60):
    """The first true value that `condition` gives."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.02)
    return value


class Clients:
    def connect(self, url):
        self.url, self.agent, self.reviewer = url, client(url, AGENT), client(url, REVIEWER)

    def disconnect(self):
        self.agent.close()
        self.reviewer.close()

    def check(self, name="refund", arguments=None, id="call_1", **more):
        call = {"id": id, "name": name, "arguments": arguments or {"order": 17}}
        body = {"call": call, "messages": MESSAGES, "episode": "chat"} | more
        return self.agent.post("/v1/check", json=body).raise_for_status().json()

    def resolve(self, verdict, approved, **more):
        body = {"approved": approved, **more}
        return self.reviewer.post(f"/v1/verdicts/{verdict['id']}/resolve", json=body)

    def claim(self, verdict):
        return self.agent.post(f"/v1/verdicts/{verdict['id']}/claim").json()["claimed"]

    def read(self, verdict, wait=0):
        return self.agent.get(f"/v1/verdicts/{verdict['id']}", params={"wait": wait}).json()

    def queue(self, **filters):
        return self.reviewer.get("/v1/queue", params=filters).raise_for_status().json()["verdicts"]


class Service(Clients):
    """`with` starts it. After `kill`, `start` brings it back on the same port."""

    def __init__(self, folder, *flags, env=TOKENS):
        self.folder, self.flags, self.port, self.url = folder, [*map(str, flags)], 0, None
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("CCO_")} | env

    def start(self):
        command = [sys.executable, "-c", _MAIN, "serve", "--port", str(self.port), *self.flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, **pipes)
        self.output = ""
        while "http://" not in (line := self.process.stdout.readline()):
            assert line, self.output
            self.output += line
        if self.url is None:
            self.connect(line.split()[-1])
            self.port = int(self.url.rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.output += self.process.communicate()[0]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        if self.process.returncode is None:
            self.kill()
        self.disconnect()


@contextmanager
def serving(gate, tokens=None, **settings):
    """Real uvicorn, without the seconds that a new process takes."""
    from cco._server.app import create_app
    from cco._server.command import Server, listen
    from cco._server.settings import Settings
    from cco._server.tokens import Tokens

    service = Clients()
    service.gate = gate
    service.app = create_app(gate, tokens or Tokens(AGENT, REVIEWER), Settings(**settings))
    with gate, listen("127.0.0.1", 0) as listener:
        service.server = Server(service.app)
        thread = threading.Thread(target=service.server.run, args=([listener],))
        service.connect(f"http://127.0.0.1:{listener.getsockname()[1]}")
        thread.start()
        try:
            until(lambda: service.server.started)
            yield service
        finally:
            service.disconnect()
            service.server.should_exit = True
            thread.join()


@contextmanager
def stub(answer):
    """Gives the URL of a server that replies with `answer(request)`: status, body and headers.

    If that is None, it hangs up instead.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if reply := answer(self):
                status, body, *headers = reply
                self.send_response(status)
                for header in [("Content-Length", len(body)), *headers]:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
