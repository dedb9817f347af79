"""`seqport serve` as a process of its own on a free loopback port, or for one call inside the tests' process."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from unittest import mock

from seqport import cli, serving


def call(port, path, body=None, headers=None):
    """The status, and the answer as JSON if it is that. A body that is not bytes is sent as JSON."""
    content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    connection = HTTPConnection("127.0.0.1", port, timeout=300)
    try:
        connection.request("GET" if body is None else "POST", path, content, headers or {})
        response = connection.getresponse()
        is_json = response.getheader("content-type") == "application/json"
        return response.status, json.loads(response.read()) if is_json else response.read().decode()
    finally:
        connection.close()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Server:
    def __init__(self, log, *words, environment=None, python=(sys.executable, "-m", "seqport.cli"), waits=True):
        self._log = log
        with log.open("wb") as output:
            command = [*python, "serve", *map(str, words), "--port=0"]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | (environment or {}))
        self.port = int(self.said(r"Loading .* for http://.*:(\d+)\n")[1])
        if waits:
            self.said("Ready at")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    def __call__(self, path, body=None, headers=None):
        return call(self.port, path, body, headers)

    @property
    def log(self):
        return self._log.read_text("utf-8")

    def said(self, pattern):
        wait_until(lambda: re.search(pattern, self.log) or self.process.poll() is not None)
        found = re.search(pattern, self.log)
        assert found, self.log
        return found

    def metric(self, name):
        found = re.search(rf"^{re.escape(name)} (.*)", self("/metrics")[1], re.MULTILINE)
        return float(found[1]) if found else 0


def while_serving(words, client):
    """What `client(port)` returns. The server runs in this thread, and a SIGTERM ends it."""
    serve, found = serving.serve, []

    def ask(port):
        try:
            return client(port)
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    def with_a_client(listener, access, load, on_ready):
        serve(listener, access, load, lambda: found.append(pool.submit(ask, listener.getsockname()[1])))

    with ThreadPoolExecutor(1) as pool, mock.patch.object(serving, "serve", with_a_client):
        cli.main(["serve", *map(str, words), "--port=0"])
    return found[0].result()


def served_summaries(words, texts):
    status, rows = while_serving(words, lambda port: call(port, "/summarize", {"text": texts}))
    assert status == 200, rows
    return [row["prediction"] for row in rows]
