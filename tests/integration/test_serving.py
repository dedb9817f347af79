"""The server as a real process: its summaries, OpenAI's API, its guards, and how it stops."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import load_file, save_file

from seqport import cli
from seqport.serving import bodies, worker
from tests.data import documents
from tests.invariants.project import ASKING
from tests.script.places import ENGLISH, read
from tests.servers import Server, call, wait_until, while_serving

TEXTS = [row["text"] for row in read(ENGLISH / "train.jsonl")[:16]]
LIMIT = "--max_length=12"
CHAT = "/v1/chat/completions"
# With this cleaning, a test can hold the worker or make it fail.
CLEANING = """
import dataclasses, pathlib, time

class Faulty(str):
    def __radd__(self, other):
        raise RuntimeError(self)

def clean(row):
    gate = pathlib.Path(__file__).with_name("gate")
    if row.text.startswith("hold"):
        gate.touch()
        while gate.exists():
            time.sleep(0.01)
    if row.text.startswith("fail"):
        return dataclasses.replace(row, start=Faulty(row.text))
    return dataclasses.replace(row, text=row.columns["note"]) if row.columns["text"] == "see the note" else row
"""


@pytest.fixture(scope="module")
def model(word_model, tmp_path_factory):
    """Its summaries depend on every word that it reads."""
    folder = shutil.copytree(word_model, tmp_path_factory.mktemp("served") / "tuned")
    weights = load_file(folder / "model.safetensors")
    sharper = {key: x * ("bias" not in key) * (5 if "encoder_attn." in key else 1) for key, x in weights.items()}
    save_file(sharper, folder / "model.safetensors", {"format": "pt"})
    return folder


def gated_server(folder, model, *words, **options):
    (folder / "gated.py").write_text(CLEANING, encoding="utf-8")
    environment = {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}
    server = Server(
        folder / "log", model, LIMIT, "--preprocess=gated:clean", *words, environment=environment, **options
    )
    server.gate = folder / "gate"
    return server


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    with gated_server(tmp_path_factory.mktemp("server"), model, "--backend=torch") as server:
        yield server


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key="any", max_retries=0)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(24) as pool:
        yield pool


def hold(server, pool):
    held = pool.submit(server, "/summarize", {"text": "hold the bus"})
    wait_until(server.gate.exists)
    return held


def until_waiting(server, count):
    wait_until(lambda: server.metric("seqport_waiting_texts") == count)


def by_the_command(model, folder, capsys, *words):
    (path := folder / "rows.jsonl").write_text("".join(json.dumps({"text": x}) + "\n" for x in TEXTS), encoding="utf-8")
    capsys.readouterr()
    cli.main(["summarize", str(model), str(path), "--jsonl", LIMIT, *words])
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def user(content):
    return [{"role": "user", "content": content}]


def test_each_backend_gives_the_commands_rows_whatever_their_neighbours_and_finishes_them_on_sigterm(
    backend, model, tmp_path, capsys, pool
):
    flag = f"--backend={backend.name}"
    searches = [{}, {"num_beams": 3}, {"do_sample": True, "seed": 5}]
    flags = [[], ["--num_beams=3"], ["--do_sample", "--seed=5"]]
    expected = [by_the_command(model, tmp_path, capsys, flag, *words) for words in flags]
    assert len({row["prediction"] for rows in expected for row in rows}) > 16
    with gated_server(tmp_path, model, flag, waits=False) as server:
        assert server("/health")[0] == server("/summarize", {"text": TEXTS[0]})[0] == 503
        server.said("Ready at")
        assert server("/health") == (200, {"status": "ready"})
        assert server("/summarize", {"text": TEXTS}) == (200, expected[0])

        held = hold(server, pool)
        asked = [pool.submit(server, "/summarize", {"text": x, **searches[n % 3]}) for n, x in enumerate(TEXTS)]
        until_waiting(server, len(TEXTS))
        assert server.metric("seqport_batch_texts_count") == 2
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not any(x.status == "LISTEN" for x in psutil.Process(server.process.pid).net_connections()))
        server.gate.unlink()
        assert [each.result() for each in asked] == [(200, expected[n % 3][n] | {"id": 0}) for n in range(len(TEXTS))]
        assert (held.result()[0], server.process.wait(60)) == (200, 0)


def test_lengths_and_citations_are_the_commands(server, model, tmp_path, capsys):
    expected = by_the_command(model, tmp_path, capsys, "--backend=torch", "--cite", "--max_words=4")
    assert server("/summarize", {"text": TEXTS, "cite": True, "max_words": 4}) == (200, expected)
    expected = by_the_command(model, tmp_path, capsys, "--backend=torch", "--long_documents=parts")
    assert server("/summarize", {"text": TEXTS, "long_documents": "parts"}) == (200, expected)
    assert server("/summarize", []) == (200, [])


def test_waiting_texts_share_a_batch_and_a_failing_one_harms_none_and_is_not_logged(server, pool):
    alone = [server("/summarize", {"text": text}) for text in TEXTS[:6]]
    held, before = hold(server, pool), server.metric("seqport_batch_texts_count")
    asked = [pool.submit(server, "/summarize", {"text": text}) for text in [*TEXTS[:6], "fail Norvale merger"]]
    until_waiting(server, 7)
    server.gate.unlink()
    *found, (status, failure) = (each.result() for each in asked)
    assert (found, held.result()[0]) == (alone, 200)
    assert server.metric("seqport_batch_texts_count") == before + 1
    assert (status, failure["error"]["type"]) == (500, "server_error")
    assert "RuntimeError" in server.log and "Norvale" not in server.log and TEXTS[0][:20] not in server.log


def test_an_abandoned_request_leaves_the_queue_and_a_full_queue_refuses(server, pool):
    held, before = hold(server, pool), server.metric("seqport_batch_texts_sum")
    body = json.dumps({"text": TEXTS[:1] * bodies.MOST_TEXTS}).encode()
    head = f"POST /summarize HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    connections = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(5)]
    for connection in connections[:4]:
        connection.sendall(head + body)
    connections[4].sendall(head + body[:10])
    until_waiting(server, worker.MOST_WAITING)
    status, answer = server("/summarize", {"text": TEXTS[0]})
    assert (status, answer["error"]["type"]) == (429, "rate_limit_error")
    for connection in connections:
        connection.close()
    until_waiting(server, 0)
    server.gate.unlink()
    assert held.result()[0] == server("/summarize", {"text": TEXTS[0]})[0] == 200
    assert server.metric("seqport_batch_texts_sum") == before + 1
    assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{", 400, "not valid JSON"),
        (b"[" * 100_000, 400, "not valid JSON"),
        ('{"text": "游泳池"}'.encode("gbk"), 400, "UTF-8"),
        ("text", 422, "JSON object"),
        ({}, 422, "text: Field required"),
        ({"txt": "a"}, 422, "'txt' is unknown"),
        ({"text": None}, 422, "must be a string"),
        ({"text": ["a", 1]}, 422, "must be a string"),
        ({"text": {"body": "a"}}, 422, "takes texts"),
        *(({"text": "a", name: "x"}, 422, "is unknown") for name in ("model", "preprocess", "generation_config")),
        ({"text": "a", "num_beams": 17}, 422, "num_beams: Input should be less than or equal to 16"),
        ({"text": "a", "num_beams": "2"}, 422, "num_beams"),
        ({"text": "a", "max_words": 0}, 422, "max_words"),
        ({"text": "a", "max_new_tokens": 10**9}, 422, "max_new_tokens"),
        ({"text": "a", "length_penalty": float("nan")}, 422, "length_penalty"),
        ({"text": "a", "num_beams": 2, "do_sample": True}, 422, "cannot sample"),
        ({"text": "a", "min_length": 30}, 422, "30 tokens at least"),
        ({"text": "a" * (bodies.MOST_CHARACTERS + 1)}, 413, "200,000 characters"),
        ({"text": ["a"] * (bodies.MOST_TEXTS + 1)}, 413, "64 texts"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_with_its_cause(server, body, status, words):
    found, answer = server("/summarize", body)
    assert (found, words in answer["error"]["message"]) == (status, True), answer


def test_a_large_body_is_refused_before_it_is_read_or_as_it_comes(server):
    assert server("/summarize", b"", {"Content-Length": str(bodies.MOST_BYTES + 1)})[0] == 413
    chunk = b"%x\r\n%s\r\n" % (bodies.MOST_BYTES + 1, b" " * (bodies.MOST_BYTES + 1))
    assert server("/summarize", chunk, {"Transfer-Encoding": "chunked"})[0] == 413


def test_json_as_windows_tools_save_it_gives_the_same_summary(server):
    body = json.dumps({"text": TEXTS[0]})
    for encoding in ("utf-8-sig", "utf-16"):
        assert server("/summarize", body.encode(encoding)) == server("/summarize", body.encode())
    assert server("/summarize", b'{"text": "The pool \\ud800 is closed.", "cite": true}')[0] == 200


def test_the_official_client_gets_the_summary_whole_or_streamed(server, client):
    row = server("/summarize", {"text": TEXTS[0]})[1]
    assert [model.id for model in client.models.list()] == [client.models.retrieve("tuned").id] == ["tuned"]
    earlier = [{"role": "system", "content": [{"type": "text", "text": "Be brief."}]}, *user(TEXTS[1])]
    messages = [*earlier, {"role": "assistant", "content": None}, *user([{"type": "text", "text": TEXTS[0]}])]
    habits = {"model": "gpt-4o", "temperature": 0.7, "max_tokens": 4096, "n": 1, "user": "a", "presence_penalty": 0}
    whole = client.chat.completions.create(messages=messages, **habits)
    assert whole.choices[0].message.content == row["prediction"]
    assert whole.choices[0].finish_reason == ("length" if row["hit_limit"] else "stop")
    assert whole.usage.prompt_tokens == row["read_tokens"] == whole.usage.total_tokens - whole.usage.completion_tokens

    with client.chat.completions.stream(messages=messages, stream_options={"include_usage": True}, **habits) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "".join(x.choices[0].delta.content or "" for x in chunks[:-1]) == row["prediction"]
    assert (chunks[-1].choices, chunks[-1].usage) == ([], whole.usage)
    assert all(chunk.choices for chunk in client.chat.completions.create(messages=messages, stream=True, **habits))


def test_a_clients_limit_and_stop_shorten_the_summary(server, client):
    asking = {"model": "tuned", "messages": user(TEXTS[0])}
    short = client.chat.completions.create(**asking, max_completion_tokens=4)
    expected = server("/summarize", {"text": TEXTS[0], "max_new_tokens": 4})[1]["prediction"]
    assert (short.choices[0].message.content, short.choices[0].finish_reason) == (expected, "length")
    assert short.usage.completion_tokens == 4
    [stopped] = client.chat.completions.create(**asking, stop=[" "]).choices
    assert (stopped.message.content, stopped.finish_reason) == (expected.split()[0], "stop")


@pytest.mark.parametrize(
    ("changes", "param"),
    [
        ({"n": 2}, "n"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"extra_body": {"beams": 2}}, "beams"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"messages": [{"role": "system", "content": "The pool is closed."}]}, "messages"),
        ({"messages": user([{"type": "image_url", "image_url": {"url": "data:,"}}])}, "messages"),
        ({"messages": user(" "), "stream": True}, "messages"),
        ({"messages": user("游泳池周五关闭。")}, "messages"),
    ],
)
def test_the_official_client_gets_error_objects(client, changes, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(**{"model": "tuned", "messages": user(TEXTS[0])} | changes)
    assert (refusal.value.param, refusal.value.type) == (param, "invalid_request_error")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
    ],
)
def test_another_sites_page_cannot_use_the_server(server, headers, status):
    asked = {"/summarize": {"text": TEXTS[0]}, CHAT: {"messages": user(TEXTS[0])}, "/read": b"a", "/metrics": None}
    assert [server(path, body, headers)[0] for path, body in asked.items()] == [status] * 4


def test_with_a_key_only_the_page_and_the_health_check_are_open(model, tmp_path):
    with Server(tmp_path / "log", model, "--backend=torch", environment={"SEQPORT_API_KEY": "sesame-1234"}) as server:
        asked = {"/summarize": {"text": "a"}, CHAT: {"messages": user("a")}, "/read": b"a"}
        asked |= {"/metrics": None, "/v1/models": None}
        for key, status in {"": 401, "Bearer sesame": 401, "Bearer é": 401, "Bearer sesame-1234": 200}.items():
            headers = {"Authorization": key, "Host": "behind-a-proxy.example"}
            assert [server(path, body, headers)[0] for path, body in asked.items()] == [status] * len(asked)
        assert server("/health")[0] == 200
        assert 'id="key"' in (page := server("/")[1]) and "sesame" not in page + server.log


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--host=0.0.0.0"], "pass --api_key"),
        (["--host="], "pass --api_key"),
        (["--api_key="], "key is empty"),
        (["--rerank=2"], "Name one with --faithfulness_model"),
        (["--port=70000"], "between 0 and 65535"),
        (["--port=0", "--min_length=30", "--max_length=5", "--backend=torch"], "30 tokens at least"),
    ],
)
def test_a_server_that_cannot_be_right_does_not_start(model, capsys, words, cause):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["serve", str(model), *words])
    assert cause in capsys.readouterr().err


def test_a_model_that_does_not_load_ends_in_one_message(tmp_path):
    with Server(tmp_path / "log", tmp_path, waits=False) as server:
        assert server.process.wait(60) == 2
    assert "Traceback" not in server.log and "config.json" in server.log.splitlines()[-1]


def test_another_librarys_samples_do_not_depend_on_their_neighbours(model):
    def client(port):
        together = call(port, "/summarize", TEXTS[:3])[1]
        return [row["prediction"] for row in together], [
            call(port, "/summarize", [x])[1][0]["prediction"] for x in TEXTS[:3]
        ]

    together, alone = while_serving([model, LIMIT, "--model_source=transformers", "--do_sample"], client)
    assert together == alone


def test_a_judge_a_template_and_a_least_length_work_through_the_server(model):
    flags = [LIMIT, "--backend=torch", "--min_length=10", "--source_template={query} {text}", "--rerank=2"]
    flags += [f"--faithfulness_model={model}", *ASKING]

    def client(port):
        filled = {"text": {"query": "the bus", "text": TEXTS[0]}}
        return call(port, "/summarize", filled)[1], call(port, "/summarize", {"text": "a"})[1], call(port, "/")[1]

    row, refusal, page = while_serving([model, *flags], client)
    assert 0 < row["faithfulness"] < 1 and "reads query, text" in refusal["error"]["message"]
    assert 'name="query"' in page
    asking = {"messages": user(TEXTS[0]), "max_tokens": 4}
    assert (
        while_serving([model, *flags[:3]], lambda port: call(port, CHAT, asking))[1]["usage"]["completion_tokens"] == 4
    )


def test_a_cleaning_sees_the_columns_and_stalled_uploads_block_nobody(server):
    asked = [{"text": "see the note", "note": TEXTS[0]}, TEXTS[0]]
    assert len({row["prediction"] for row in server("/summarize", asked)[1]}) == 1
    with ExitStack() as stack:
        for _ in range(10):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            connection.sendall(b"POST /read HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\nabc")
        assert server("/read", b"The pool is closed.") == (200, {"text": "The pool is closed."})


def test_a_port_that_is_taken_is_named(server, model, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["serve", str(model), f"--port={server.port}"])
    assert f"port {server.port} (Address already in use" in capsys.readouterr().err


def test_the_page_reads_each_kind_of_document_and_loads_nothing_from_outside(server):
    for name, content in documents.one_of_each(*TEXTS[:2]).items():
        status, answer = server(f"/read?ending={name.rpartition('.')[2]}", content)
        assert (status, TEXTS[0][:30] in " ".join(answer["text"].split())) == (200, True), name
    status, answer = server("/read?ending=pdf", b"%PDF-1.7 and no more")
    assert (status, "damaged" in answer["error"]["message"]) == (422, True)
    assert "://" not in server("/")[1]
    assert server("/docs")[0] == server("/openapi.json")[0] == 404


def test_prometheus_reads_the_metrics_which_name_no_path_of_a_clients(server):
    server("/summarize", {"text": ["", TEXTS[0]]})
    server("/v1/models/Norvale")
    text = server("/metrics")[1]
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert any(x.name == "seqport_texts_total" and x.labels == {"outcome": "no text"} and x.value for x in samples)
    assert any(x.labels == {"route": "/summarize", "status": "200"} and x.value for x in samples)
    assert "Norvale" not in text


def test_serving_imports_no_framework_of_its_own_accord():
    program = "import sys, seqport.cli.serve, seqport.serving; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "mindspore", "paddle", "seqport.training"} & set(modules)


@pytest.mark.slow
def test_memory_stays_level_over_ten_thousand_requests(backend, word_model, tmp_path, pool):
    from tests import reference

    folder = shutil.copytree(word_model, tmp_path / "t5")
    tokens = {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    sizes = {"vocab_size": read(folder / "config.json")["vocab_size"], "d_model": 64, "d_ff": 128}
    reference.build("t5", **sizes, **tokens).save_pretrained(folder)
    words, chance = " ".join(TEXTS).split(), random.Random(0)

    def ask(count):
        for clients in chance.choices([1, 4, 16], k=count):
            texts = [" ".join(chance.choices(words, k=chance.randint(3, 400))) for _ in range(min(clients, count))]
            asked = [{"text": text, "num_beams": chance.choice([1, 1, 1, 2])} for text in texts]
            assert all(status == 200 for status, _ in pool.map(lambda body: server("/summarize", body), asked))
            count -= len(texts)
        return psutil.Process(server.process.pid).memory_info().rss / 1e6

    with Server(tmp_path / "log", folder, f"--backend={backend.name}", "--max_length=8") as server:
        early, late = ask(1000), ask(9000)
    print(f"{backend.name}: {early:.0f} MB after 1,000 requests, and {late:.0f} MB after 10,000")
    assert late - early < 50
