import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, file_download

from seqport.errors import UsageError
from seqport.hub import model_folder, needed_files

COMMIT = "a" * 40
FILES = {
    "config.json": b"{}",
    "spiece.model": b"pieces",
    "model.safetensors": b"wanted",
    "pytorch_model.bin": b"the same again",
    "onnx/config.json": b"{}",
}


class FakeHub(BaseHTTPRequestHandler):
    """Serves the one repository acme/tiny."""

    def do_GET(self):
        name = self.path.partition("/resolve/")[2].partition("/")[2]
        status, headers, body = 404, {"X-Error-Code": "RepoNotFound"}, b"{}"
        if self.path == "/api/models/acme/tiny":
            info = {"id": "acme/tiny", "sha": COMMIT, "siblings": [{"rfilename": file} for file in FILES]}
            status, headers, body = 200, {}, json.dumps(info).encode()
        elif "/acme/tiny/revision/" in self.path:
            headers = {"X-Error-Code": "RevisionNotFound"}
        elif name in FILES:
            status, headers, body = 200, {"X-Repo-Commit": COMMIT, "ETag": name.encode().hex()}, FILES[name]
        self.send_response(status)
        for header, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(header, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def stay_on_this_machine(monkeypatch):
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *args, **kwargs):
        assert host == "127.0.0.1", f"a request for {host} escaped the fake hub"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def use_port(monkeypatch):
    def use(port):
        endpoint = f"http://127.0.0.1:{port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        for module in (constants, file_download):  # older versions keep a copy
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    return use


@pytest.fixture
def hub(use_port):
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeHub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        use_port(server.server_port)
        yield
        server.shutdown()


@pytest.fixture(params=["refusing", "silent"])
def cut_the_network(request, use_port, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        if request.param == "silent":
            reserved.listen()

        def cut():
            use_port(reserved.getsockname()[1])
            monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.2)

        yield cut


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_folder_is_used_as_it_is(tmp_path):
    assert model_folder(str(tmp_path)) == tmp_path


@pytest.mark.parametrize("name", ["", "./absent", "absent/deeper/still"])
def test_a_missing_folder_is_not_looked_for_on_the_hub(name):
    with pytest.raises(UsageError, match="There is no folder"):
        model_folder(name)


def test_a_file_in_place_of_its_folder_is_explained():
    with pytest.raises(UsageError, match="is a file"):
        model_folder(__file__)


@pytest.mark.parametrize(
    ("wanted", "unwanted"),
    [
        (["model.safetensors"], ["pytorch_model.bin", "model-1-of-1.safetensors"]),
        (["model.safetensors.index.json", "model-1-of-2.safetensors", "model-2-of-2.safetensors"], []),
        (["pytorch_model.bin.index.json", "pytorch_model-1-of-1.bin"], ["model_state.pdparams"]),
        (["model_state.pdparams"], ["training_args.bin", "old/model.safetensors"]),
        (["adapter_config.json", "adapter_model.safetensors"], ["adapter_model.bin"]),
    ],
)
def test_one_weight_format_is_chosen(wanted, unwanted):
    assert needed_files({*wanted, *unwanted, "tf_model.h5", "tokenizer.py"}, weights=True) == wanted


def test_only_the_needed_files_are_downloaded(hub, tmp_path):
    folder = model_folder("acme/tiny", weights=False, cache_dir=tmp_path)
    assert names(folder) == ["config.json", "spiece.model"]
    folder = model_folder("acme/tiny", cache_dir=tmp_path)
    assert names(folder) == ["config.json", "model.safetensors", "spiece.model"]
    assert (folder / "model.safetensors").read_bytes() == b"wanted"


def test_an_unknown_model_or_revision_is_named(hub, tmp_path):
    with pytest.raises(UsageError, match=r"'acme/other' .* does not offer it"):
        model_folder("acme/other", cache_dir=tmp_path)
    with pytest.raises(UsageError, match="no revision 'v9'"):
        model_folder("acme/tiny", revision="v9", cache_dir=tmp_path)


def test_the_cache_serves_when_the_network_is_gone(hub, cut_the_network, tmp_path):
    folder = model_folder("acme/tiny", cache_dir=tmp_path)
    cut_the_network()
    assert model_folder("acme/tiny", cache_dir=tmp_path) == folder
    with pytest.raises(UsageError, match=r"could not be reached.*HF_ENDPOINT"):
        model_folder("acme/other", cache_dir=tmp_path)


def test_a_cached_tokenizer_does_not_pass_for_a_cached_model(hub, tmp_path):
    folder = model_folder("acme/tiny", weights=False, cache_dir=tmp_path)
    assert model_folder("acme/tiny", weights=False, cache_dir=tmp_path, local_files_only=True) == folder
    with pytest.raises(UsageError, match="downloads are turned off"):
        model_folder("acme/tiny", cache_dir=tmp_path, local_files_only=True)
