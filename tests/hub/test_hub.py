import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, file_download

from seqport import AutoTokenizer
from seqport.errors import UsageError
from seqport.hub import asking_once, model_folder, needed_files
from tests.tokenization.folders import WORDPIECES

COMMIT = "a" * 40
FILES = {
    "config.json": b"{}",
    "spiece.model": b"pieces",
    "model.safetensors": b"wanted",
    "pytorch_model.bin": b"the same again",
    "onnx/config.json": b"{}",
}


class FakeHub(BaseHTTPRequestHandler):
    """Serves the one repository acme/tiny. `refusals` has the statuses to answer first, by the end of a path."""

    def do_GET(self):
        files, commit = self.server.files, self.server.commit
        name = self.path.partition("/resolve/")[2].partition("/")[2]
        status, headers, body = 404, {"X-Error-Code": "RepoNotFound"}, b"{}"
        if refusals := self.server.refusals.get(self.path.rpartition("/")[2]):
            status, headers = refusals.pop(), {}
        elif self.path == "/api/models/acme/tiny":
            info = {"id": "acme/tiny", "sha": commit, "siblings": [{"rfilename": file} for file in files]}
            status, headers, body = 200, {}, json.dumps(info).encode()
        elif "/acme/tiny/revision/" in self.path:
            headers = {"X-Error-Code": "RevisionNotFound"}
        elif name in files:
            status, headers, body = 200, {"X-Repo-Commit": commit, "ETag": name.encode().hex()}, files[name]
        elif "/acme/tiny/tree/" in self.path or (name and "/acme/tiny/" in self.path):
            headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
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
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)  # it keeps its first endpoint

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    return use


@pytest.fixture
def hub(use_port):
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeHub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.files, server.commit, server.refusals = dict(FILES), COMMIT, {}
        use_port(server.server_port)
        yield server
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


def test_a_busy_hub_is_asked_again_unless_the_cache_can_serve(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("seqport.hub._RETRY_SECONDS", (0, 0))
    hub.refusals["tiny"] = [503] * 3
    with pytest.raises(UsageError, match="HTTP 503"):
        model_folder("acme/tiny", cache_dir=tmp_path)
    hub.refusals["tiny"] = [503, 429]
    folder = model_folder("acme/tiny", cache_dir=tmp_path)
    hub.refusals["tiny"] = [503, 503]
    assert model_folder("acme/tiny", cache_dir=tmp_path) == folder
    assert hub.refusals["tiny"] == [503]


@pytest.mark.parametrize("file", ["spiece.model", "model-2-of-2.safetensors"])
def test_a_refused_file_is_named_and_leaves_nothing_that_passes_for_the_model(hub, tmp_path, file):
    del hub.files["model.safetensors"]
    hub.files |= dict.fromkeys(["model.safetensors.index.json", *(f"model-{n}-of-2.safetensors" for n in "12")], b"x")
    hub.refusals[file] = [403] * 9
    with pytest.raises(UsageError, match=f"{file} of 'acme/tiny' was not downloaded.*HTTP 403"):
        model_folder("acme/tiny", cache_dir=tmp_path)
    with pytest.raises(UsageError, match="not a folder or a cached model"):
        model_folder("acme/tiny", cache_dir=tmp_path, local_files_only=True)


def test_a_new_commits_tokenizer_leaves_the_cached_model_whole(hub, tmp_path):
    whole = model_folder("acme/tiny", cache_dir=tmp_path)
    hub.commit = "b" * 40
    assert model_folder("acme/tiny", weights=False, cache_dir=tmp_path).name == hub.commit
    assert model_folder("acme/tiny", cache_dir=tmp_path, local_files_only=True) == whole
    newer = model_folder("acme/tiny", cache_dir=tmp_path)
    assert model_folder("acme/tiny", cache_dir=tmp_path, local_files_only=True) == newer != whole


def test_a_failed_xet_transfer_gets_its_cure(hub, tmp_path, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("CAS service error")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail)
    with pytest.raises(UsageError, match=r"CAS service error.*HF_HUB_DISABLE_XET=1"):
        model_folder("acme/tiny", cache_dir=tmp_path)


def test_a_tokenizer_opens_from_a_subfolder(hub, tmp_path):
    hub.files |= {"zh/config.json": b'{"model_type": "bart"}', "zh/vocab.txt": "\n".join(WORDPIECES).encode()}
    for offline in (False, True):
        where = {"subfolder": "zh", "cache_dir": tmp_path, "local_files_only": offline}
        assert AutoTokenizer.from_pretrained("acme/tiny", **where).tokenize("北京") == ["北", "京"]


def test_a_tokenizers_own_code_is_fetched_when_it_is_trusted(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    settings = {"tokenizer_class": "Mine", "auto_map": {"AutoTokenizer": ["mine.Mine", "mine.Mine"]}}
    hub.files = {"tokenizer_config.json": json.dumps(settings).encode(), "vocab.txt": "\n".join(WORDPIECES).encode()}
    hub.files["mine.py"] = b"from transformers import BertTokenizer\nclass Mine(BertTokenizer): pass\n"
    hub.files["config.json"] = b'{"model_type": "bart"}'
    tokenizer = AutoTokenizer.from_pretrained("acme/tiny", trust_remote_code=True, cache_dir=tmp_path)
    assert (type(tokenizer).__name__, tokenizer.tokenize("北京")) == ("Mine", ["北", "京"])


def test_a_run_asks_about_a_model_once_even_if_it_gets_no_answer(hub, tmp_path):
    with asking_once():
        folder = model_folder("acme/tiny", weights=False, cache_dir=tmp_path)
        hub.commit, hub.refusals["tiny"] = "b" * 40, [404]
        assert model_folder("acme/tiny", weights=False, cache_dir=tmp_path, revision="main") == folder
        assert hub.refusals["tiny"] == [404]
    hub.refusals["tiny"] = [503] * 3
    with asking_once():
        assert [model_folder("acme/tiny", weights=False, cache_dir=tmp_path) for _ in range(3)] == [folder] * 3
    assert hub.refusals["tiny"] == [503] * 2
