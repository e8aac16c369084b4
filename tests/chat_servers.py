"""OpenAI-compatible servers on 127.0.0.1: real ones, and one that fails on demand."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def small_folder():
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from cco.overseers._models import model_folder

    try:
        return model_folder(SMALL)
    except ValueError as error:
        pytest.skip(str(error))


def real_server(folder, log):
    """`transformers serve`, and its URL. The model's name there is its folder."""
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", str(folder)]
    return _serving([*command, "--device", "cpu", "--dtype", "float32"], log)


@contextmanager
def llama_server(folder, scratch, context):
    """llama.cpp's server, and its URL."""
    pytest.importorskip("gguf")
    if not (program := shutil.which("llama-server")):
        pytest.skip("needs llama-server, from llama.cpp")
    from gguf_files import write_gguf

    write_gguf(folder, model := scratch / "model.gguf")
    command = [program, "--model", str(model), "--ctx-size", str(context), "--parallel", "1"]
    try:
        with _serving([*command, "--threads", "1", "--no-warmup"], scratch / "log") as url:
            yield url
    finally:
        model.unlink()


@contextmanager
def _serving(command, log):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    env = os.environ | quiet | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    with log.open("w") as file:
        process = subprocess.Popen(command, env=env, stdout=file, stderr=file, cwd=log.parent)
    try:
        deadline = time.monotonic() + 300
        while not _healthy(port):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


def _healthy(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health", timeout=5):
        return True
    return False


def completion(text, finish="stop", **message):
    return {"choices": [{"message": {"content": text, **message}, "finish_reason": finish}]}


class FaultyServer(ThreadingHTTPServer):
    """Plays `script`, whose last entry repeats: a (status, body), or a function of the request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}/v1"
        self.script, self.requests, self.closing = [], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(self)
        script = self.server.script
        step = script.pop(0) if len(script) > 1 else script[0]
        with suppress(OSError):  # the client may have given up
            if answer := step(self) if callable(step) else step:
                self.begin(answer[0])
                self.wfile.write(json.dumps(answer[1]).encode())

    def begin(self, status):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.send_header("X-Echo", self.path)
        self.end_headers()

    def log_message(self, *_):
        pass
