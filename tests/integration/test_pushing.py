"""--push_to_hub through the real client, against a stand-in hub on this machine."""

import base64
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.script.places import SCRIPT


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
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def push(hub, flags, token):
    """In a process of its own, because the client reads its endpoint when it is imported."""
    environment = os.environ | {"HF_ENDPOINT": hub.address, "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, SCRIPT, *flags(push_to_hub=True, hub_model_id="acme/tuned", hub_token=token)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_model_and_its_card_go_up_and_the_users_text_does_not(hub, flags, tmp_path):
    result = push(hub, flags, "hf_good")
    assert result.returncode == 0, result.stderr
    assert {place for place, _ in hub.files} == {"/api/models/acme/tuned/commit/main"}
    uploaded = {name: content for (_, name), content in hub.files.items()}
    assert uploaded["model.safetensors"] == (tmp_path / "run/model.safetensors").read_bytes()
    assert b"eval_rouge1" in uploaded["README.md"]
    assert {"config.json", "tokenizer_config.json", "all_results.json"} < uploaded.keys()
    assert not [
        name for name in uploaded if any(word in name for word in ("checkpoint", "predictions", "report", "lock"))
    ]


def test_a_bad_token_is_found_before_training(hub, flags, tmp_path):
    result = push(hub, flags, "hf_bad")
    assert result.returncode == 2
    assert "--hub_token" in result.stderr
    assert "step 1" not in result.stdout
