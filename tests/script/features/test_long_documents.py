"""--long_documents, from the flags to the saved model."""

import json
import random

import pytest

import seqport
from seqport import AutoTokenizer, Summarizer, UsageError, cli
from tests import reference
from tests.script.places import ENGLISH, losses, read
from tests.tokenization.folders import wordpiece_folder

TEXTS = [row["text"] for row in read(ENGLISH / "test.jsonl")]
WINDOWS = {"long_documents": "windows", "window_length": 24, "max_source_length": None}
ONLY_PREDICT = {"train_file": None, "validation_file": None, "max_source_length": None, "max_target_length": None}


def texts_of(folder):
    return [row["prediction"] for row in read(folder / "predictions.jsonl")]


def test_a_tiny_model_learns_to_report_a_fact_from_anywhere_in_eight_windows(run, table, backend, tmp_path):
    facts, chance = ["red", "green", "blue", "black"], random.Random(0)
    tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *facts, *"abcdef"]
    model = wordpiece_folder(tmp_path / "model", "t5", tokens)
    ids = {"vocab_size": len(tokens), "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    reference.build("t5", num_layers=1, num_decoder_layers=1, **ids).save_pretrained(model)

    def row(place, fact):
        words = chance.choices("abcdef", k=64)
        words[place] = fact
        return [" ".join(words), fact]

    train = [row(chance.randrange(64), chance.choice(facts)) for _ in range(320)]
    test = [row(place, chance.choice(facts)) for place in range(64)]
    flags = {"train_file": table("train.csv", ["text", "summary"], *train), "validation_file": None}
    flags |= {"test_file": table("test.csv", ["text", "summary"], *test), "model_name_or_path": model}
    flags |= {"backend": backend.name, "max_steps": 100, "learning_rate": 0.02, "score_untuned": False}
    flags |= {"per_device_train_batch_size": 4, "logging_steps": 50}

    def right(**more):
        folder = run(**flags, **more, overwrite_output_dir=True)
        return sum(text == fact for text, (_, fact) in zip(texts_of(folder), test, strict=True))

    assert right(long_documents="windows", window_length=10, max_source_length=None) == 64
    assert right(max_source_length=10) < 32


def test_a_document_that_fits_one_window_is_read_alike_in_every_way(run, table, backend, tmp_path):
    path = table("short.csv", ["text", "summary"], *([text[: 40 + 5 * n], "the bus"] for n, text in enumerate(TEXTS)))
    found = []
    for way in ("truncate", "windows", "parts"):
        files = {"train_file": path, "validation_file": None, "test_file": path, "output_dir": tmp_path / way}
        run(**files, long_documents=way, window_length=40, backend=backend.name, max_steps=2, score_untuned=False)
        loss = read(tmp_path / way / "predict_results.json")["predict_loss"]
        found.append((losses(tmp_path / way), texts_of(tmp_path / way), loss))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("more", [WINDOWS, WINDOWS | {"adapter": "lora"}, {"long_documents": "parts"}])
def test_the_choice_is_saved_and_every_way_of_summarizing_follows_it(run, tmp_path, capsys, more):
    folder = run(**more, source_prefix="the bus: ", validation_file=None, max_steps=20, learning_rate=0.02)
    rows = read(folder / "predictions.jsonl")
    assert all(row["read_tokens"] == row["source_tokens"] > 40 for row in rows)
    assert [row["source_tokens"] for row in read(folder / "untuned_predictions.jsonl")] == [
        row["read_tokens"] for row in rows
    ]
    assert AutoTokenizer.from_pretrained(folder).model_max_length == more.get("window_length", 40)

    run(model_name_or_path=folder, output_dir=tmp_path / "again", **ONLY_PREDICT)
    assert read(tmp_path / "again" / "predictions.jsonl") == rows
    cli.main(["export", str(folder), str(tmp_path / "gift")])
    capsys.readouterr()
    cli.main(["summarize", str(tmp_path / "gift"), str(ENGLISH / "test.jsonl"), "--backend=torch", "--jsonl"])
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == rows
    assert Summarizer(folder, backend="torch")(TEXTS) == texts_of(folder)
    piped = seqport.pipeline("summarization", folder, backend="torch")(TEXTS)
    assert [record["summary_text"] for record in piped] == texts_of(folder)
    cut = Summarizer(folder, backend="torch", long_documents="truncate").summarize(TEXTS)
    assert {summary.read_tokens for summary in cut} == {more.get("window_length", 40)}


def test_a_model_tuned_on_windows_opens_in_transformers(run):
    assert reference.load(run(**WINDOWS, validation_file=None, test_file=None)).config.max_position_embeddings == 40


def test_the_prefix_and_the_question_begin_every_window(run, table, word_model, monkeypatch):
    from seqport.long_documents import Windows

    seen, encode = [], Windows._encode
    tokenizer = AutoTokenizer.from_pretrained(word_model)

    def noting(self, group):
        seen.extend(tokenizer.convert_ids_to_tokens(self.rows[w.row][w.tokens].tolist()) for w in group)
        return encode(self, group)

    monkeypatch.setattr(Windows, "_encode", noting)
    path = table("asked.csv", ["query", "text", "summary"], ["is late", TEXTS[0], "the bus"])
    files = {"train_file": path, "validation_file": None, "test_file": path}
    folder = run(**WINDOWS, **files, source_prefix="the bus. ", source_template="{query}, {text}", max_steps=1)
    in_the_run = len(seen)
    Summarizer(folder, backend="torch")({"query": "is late", "text": TEXTS[0]})
    assert len(seen) > in_the_run > 8
    assert {(*window[:7], window[-1]) for window in seen} == {("[CLS]", "the", "bus", ".", "is", "late", ",", "[SEP]")}


def test_each_part_has_its_own_summary_and_its_span_in_the_text_as_given(word_model):
    text = "\r\n  " + "\r\n\r\n".join(TEXTS[:3])
    options = {"backend": "torch", "max_length": 6, "no_repeat_ngram_size": 1}
    long, short = Summarizer(word_model, long_documents="parts", **options).summarize([text, "the bus"])
    pieces = [text[part.start : part.end] for part in long.parts]
    assert "".join(pieces) == text
    alone = Summarizer(word_model, **options).summarize(pieces)
    assert [(summary.text, summary.read_tokens) for summary in alone] == [
        (part.summary, summary.source_tokens) for part, summary in zip(long.parts, alone, strict=True)
    ]
    assert short.parts == ((0, 7, short.text),)


def test_every_way_of_summarizing_says_how_many_documents_were_cut(run, table, word_model, capsys, caplog):
    texts = [TEXTS[0], *["the bus"] * 39]
    path = table("one-long.csv", ["text"], *([text] for text in texts))
    rows = read(run(**ONLY_PREDICT, test_file=path) / "predictions.jsonl")
    tokens = len(AutoTokenizer.from_pretrained(word_model)(TEXTS[0])["input_ids"])
    assert [(row["source_tokens"], row["read_tokens"]) for row in rows[:2]] == [(tokens, 40), (4, 4)]
    assert "1 of the predict documents (2.5%) is cut to 40 tokens" in (said := capsys.readouterr().err)
    assert "--long_documents" in said
    cli.main(["summarize", str(word_model), str(path), "--backend=torch", "--max_length=4"])
    assert "1 of the documents (2.5%) is cut to 40 tokens" in (said := capsys.readouterr().err)
    assert "--long_documents" in said
    seqport.pipeline("summarization", word_model, backend="torch")(texts[0], truncation=True, max_length=4)
    assert "1 of a batch's documents (100%) is cut to 40 tokens" in caplog.text


def test_a_window_is_clamped_to_the_positions_and_a_document_is_not(run, capsys):
    folder = run(**ONLY_PREDICT | WINDOWS | {"window_length": 99})
    assert "--window_length 99 is clamped to the model's 40 positions" in capsys.readouterr().err
    assert {"window_length": 40, "max_source_length": 16384}.items() <= read(folder / "run_settings.json").items()


def test_what_cannot_work_is_refused(run, refusal, word_model, tmp_path):
    assert "8 tokens or more" in refusal(long_documents="parts", window_length=0)
    assert "Windows need a built-in model" in refusal(**WINDOWS, model_source="transformers")
    with pytest.raises(UsageError, match="one of truncate, windows, parts"):
        Summarizer(word_model, backend="torch", long_documents="chunks")
    only_train = {"validation_file": None, "test_file": None, "save_steps": 2}
    checkpoint = run(**WINDOWS, **only_train) / "checkpoint-2"
    changed = WINDOWS | {"window_length": 20, "resume_from_checkpoint": checkpoint}
    assert "--window_length (24 then, 20 now)" in refusal(**changed, **only_train)
