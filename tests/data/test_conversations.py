"""Chats and transcripts, in the layouts that toolkits and corpora store them in. The samples are model-written."""

import io
import json

import pandas
import pytest

from seqport import Seq2SeqTrainingArguments, UsageError
from seqport.data import DataArguments, load_splits, read_examples
from seqport.objectives import request_for

TEXT, SUMMARY = "The pump leaks.\nA seal is ordered.", "Pump leaks."


def chat(*turns, role="role", words="content", names=("user", "assistant")):
    return [{role: names[place % 2], words: text} for place, text in enumerate(turns)]


def parts(text):
    return [{"type": "text", "text": line} for line in text.splitlines()]


EXCHANGES = {
    "messages": {"messages": chat(TEXT, SUMMARY)},
    "sharegpt": {"conversations": chat(TEXT, SUMMARY, role="from", words="value", names=("human", "gpt"))},
    "parts": {"messages": chat(parts(TEXT), parts(SUMMARY))},
    "gemini": {"contents": chat([{"text": TEXT}], [{"text": SUMMARY}], words="parts", names=("user", "model"))},
    "completion": {"prompt": chat(TEXT), "completion": chat(TEXT, SUMMARY)[1:]},
    "repeated prompt": {"prompt": TEXT, "messages": chat(TEXT, SUMMARY)},
    "beside flat columns": {"text": TEXT, "summary": SUMMARY, "messages": chat("Shorten it.", "Done.")},
    "reasoning": {"messages": chat(TEXT, f"<think>\nIt is about a pump.\n</think>\n\n{SUMMARY}")},
}
WRITERS = {
    "a.jsonl": lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
    "a.json": lambda rows: json.dumps(rows, indent=1),
    "a.csv": lambda rows: pandas.DataFrame(rows).to_csv(index=False),
    "a.parquet": lambda rows: pandas.DataFrame(rows).to_parquet(),
}


@pytest.fixture
def rows(read):
    return lambda *records, name="a.jsonl", **options: read(name, WRITERS[name](records), **options)


@pytest.mark.parametrize("layout", EXCHANGES)
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("count", "need_summaries"), [(1, True), (2, False)])
def test_an_exchange_reads_as_its_flat_text_and_summary(rows, caplog, layout, name, count, need_summaries):
    assert rows(*[EXCHANGES[layout]] * count, name=name, need_summaries=need_summaries) == [(TEXT, SUMMARY)] * count
    assert not caplog.records


@pytest.mark.parametrize("named", [["text_column"], ["summary_column"], ["text_column", "summary_column"]])
def test_the_column_of_chats_may_be_named(rows, named):
    assert rows({"log": chat(TEXT, SUMMARY)}, **dict.fromkeys(named, "log")) == [(TEXT, SUMMARY)]


def test_the_systems_turn_is_read_before_the_document(save):
    row = {"messages": [{"role": "system", "content": "Answer in French."}, *chat(TEXT, SUMMARY)]}
    [example] = read_examples(save("a.jsonl", json.dumps(row)))
    assert (example.text, example.references) == (f"Answer in French.\n\n{TEXT}", (SUMMARY,))
    assert example.text[example.start :] == TEXT


def test_a_chat_without_an_answer_is_summarized_and_not_trained_on(rows):
    unanswered = {"messages": chat("The hall is shut.")}
    assert rows(unanswered, need_summaries=False) == [("The hall is shut.",)]
    assert rows(EXCHANGES["messages"], unanswered, EXCHANGES["messages"]) == [(TEXT, SUMMARY)] * 2


def test_a_dialogue_is_a_document_unless_its_last_turn_is_named_as_the_summary(rows):
    dialogue = {"messages": chat("It leaks.", "Where?", "Hall two.", "Noted.")}
    start = "user: It leaks.\nassistant: Where?\nuser: Hall two."
    assert rows(dialogue | {"summary": SUMMARY}) == [(f"{start}\nassistant: Noted.", SUMMARY)]
    assert rows(dialogue, need_summaries=False) == [(f"{start}\nassistant: Noted.",)]
    assert rows(dialogue, summary_column="messages") == [(start, "Noted.")]
    with pytest.raises(UsageError, match="`summary_column`"):
        rows(dialogue)


def test_a_title_beside_an_exchange_is_not_taken_for_its_summary(rows):
    with pytest.raises(UsageError, match="several columns that may hold the summary: 'messages', 'title'"):
        rows(EXCHANGES["messages"] | {"title": "Pumps"})


def test_a_chat_is_not_read_without_its_image(rows):
    with pytest.raises(UsageError, match="`image_column`"):
        rows({"messages": chat([{"type": "image"}, *parts("Describe it.")], SUMMARY)})


PREFERENCES = [
    ("dpo", {"prompt": TEXT, "chosen": chat(TEXT, SUMMARY), "rejected": chat(TEXT, "No.")}),
    ("dpo", {"prompt": chat(TEXT), "chosen": chat(TEXT, SUMMARY)[1:], "rejected": chat(TEXT, "No.")[1:]}),
    ("dpo", {"chosen": chat(TEXT, SUMMARY), "rejected": chat(TEXT, "No."), "messages": chat(TEXT, SUMMARY)}),
    ("dpo", {"conversations": chat(TEXT), "chosen": chat(TEXT, SUMMARY)[1], "rejected": chat(TEXT, "No.")[1]}),
    ("dpo", {side: f"\n\nHuman: {TEXT}\n\nAssistant: {x}" for side, x in (("chosen", SUMMARY), ("rejected", "No."))}),
    ("kto", {"messages": chat(TEXT, SUMMARY), "label": True}),
    ("kto", {"prompt": chat(TEXT), "completion": chat(TEXT, SUMMARY)[1:], "label": True}),
]


@pytest.mark.parametrize(("objective", "row"), PREFERENCES)
def test_preferences_give_their_prompt_and_their_answer_in_every_split(save, objective, row):
    path, args = save("a.jsonl", json.dumps(row)), Seq2SeqTrainingArguments(objective=objective)
    files = DataArguments(train_file=path, validation_file=path, test_file=path)
    splits = load_splits(files, ["train", "eval", "predict"], seed=0, adapt=lambda *x: request_for(args, *x))
    assert [(x.text, x.references) for [x] in splits.values()] == [(TEXT, (SUMMARY,))] * 3


SPEAKERS, WORDS = ["Chair", "Ann"], ["The pump\nleaks.", "I will order a seal."]


def turns(speaker, words, **rest):
    return [{speaker: who, words: what, **rest} for who, what in zip(SPEAKERS, WORDS, strict=True)]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "row",
    [
        {"transcript": turns("speaker", "content")},
        {"meeting_transcripts": turns("speaker", "content"), "topic_list": [{"topic": "Pumps"}]},
        {"dialogue": turns("role", "utterance")},
        {"utterances": turns("Speaker", "Text", start=1)},
        {"对话": turns("说话人", "内容")},
    ],
)
def test_each_speakers_turn_is_a_line(rows, row, name):
    expected = "Chair: The pump leaks.\nAnn: I will order a seal."
    assert rows(row | {"summary": SUMMARY}, name=name) == [(expected, SUMMARY)]
    assert rows(row, name=name, need_summaries=False) == [(expected,)]


def test_speakers_may_be_a_list_beside_their_words(rows):
    expected = [("Chair: The pump leaks.\nAnn: I will order a seal.", SUMMARY)]
    assert rows({"speaker": SPEAKERS, "utt": WORDS, "summary": SUMMARY}) == expected
    assert rows({"log": {"speaker": SPEAKERS, "text": WORDS}, "summary": SUMMARY}, text_column="log.text") == expected


@pytest.mark.parametrize("key", ["data", "articles"])
def test_rows_with_authors_are_no_transcript(read, key):
    content = json.dumps({key: turns("author", "text")})
    assert read("a.json", content, need_summaries=False) == [(words,) for words in WORDS]


def test_a_dataframe_of_chats_reads_as_its_file():
    frame = pandas.read_parquet(io.BytesIO(WRITERS["a.parquet"]([EXCHANGES["parts"]])))
    assert [(row.text, row.references) for row in read_examples(frame)] == [(TEXT, (SUMMARY,))]
