"""A real llama.cpp server on loopback, and SmolLM2-135M-Instruct for it to serve."""

import contextlib
import http.client
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time

import pytest

MODEL_NAME = "smollm2"
KEY_VARIABLE, KEY = "JAXPLAN_TEST_LLAMA_KEY", f"key-{secrets.token_hex(16)}"
SLOTS, CONTEXT = 2, 4096


def require_llama_server():
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on PATH: install llama.cpp from conda-forge")


def converted(folder):
    require_llama_server()
    import gguf

    from benchmarks.peers.sides import to_gguf

    to_gguf.write(path := folder / "smollm2.gguf", gguf.GGMLQuantizationType.Q8_0)
    return path


@contextlib.contextmanager
def serving(model_file, *options):
    """Yields the URL, which ends in /v1."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [
        *("llama-server", "--model", model_file, "--alias", MODEL_NAME),
        *("--host", "127.0.0.1", "--port", port),
        *("--parallel", SLOTS, "--ctx-size", SLOTS * CONTEXT, "--cache-ram", 0),
        # Threads that spin while they wait for each other crawl beside another test worker.
        *("--threads", 1, "--no-warmup", "--fit", "off", *options),
    ]
    variables = os.environ | {"LLAMA_API_KEY": KEY}
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(list(map(str, command)), env=variables, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 60
            while not _is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    pytest.fail(f"llama-server did not start:\n{log.read()[-2000:]}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            server.wait()


def _is_ready(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
