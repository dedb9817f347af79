"""A hub on this machine that takes uploads from the real client."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class StandInHub(BaseHTTPRequestHandler):
    def do_POST(self):
        body, hub = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if self.path == "/api/validate-yaml":
            self.reply(200, {})
        elif self.headers["Authorization"] != "Bearer hf_good":
            self.reply(401, {"error": "Invalid token"})
        elif self.path == "/api/repos/create":
            self.reply(200, {"url": f"{hub.address}/acme/{json.loads(body)['name']}"})
        elif "/preupload/" in self.path:
            as_is = {"uploadMode": "regular", "shouldIgnore": False}
            self.reply(200, {"files": [{"path": file["path"], **as_is} for file in json.loads(body)["files"]]})
        else:
            files = (line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file")
            hub.files |= {(self.path, file["path"]): base64.b64decode(file["content"]) for file in files}
            self.reply(200, {"commitUrl": f"{hub.address}/acme/tuned/commit/{'a' * 40}", "commitOid": "a" * 40})

    def reply(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server:
        server.address, server.files = f"http://127.0.0.1:{server.server_port}", {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
