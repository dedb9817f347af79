import logging

import pytest

from seqport.data import read_documents
from seqport.errors import UsageError
from tests.data.writers import ENGLISH, SIMPLIFIED, TRADITIONAL, delimited, json_array, json_lines

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030"]


@pytest.mark.parametrize(("name", "write"), [("a.csv", delimited), ("a.json", json_array), ("a.jsonl", json_lines)])
@pytest.mark.parametrize(
    ("rows", "encoding"),
    [(rows, encoding) for rows in (ENGLISH, SIMPLIFIED, TRADITIONAL) for encoding in UNICODE]
    + [(ENGLISH, "cp1252"), (TRADITIONAL, "big5")],
)
def test_every_usual_encoding_reads_the_same(read, name, write, rows, encoding):
    assert read(name, write(rows), encoding) == rows


def test_what_was_detected_is_said(read, caplog):
    with caplog.at_level(logging.INFO):
        read("a.csv", delimited(SIMPLIFIED, delimiter=";"), "gbk")
    assert "2 rows (semicolon-separated, gb18030); text from 'text', summaries from 'summary'" in caplog.text


@pytest.mark.parametrize("encoding", ["gbk", "big5", "cp1252"])
def test_english_whose_only_sign_is_a_curly_apostrophe(read, encoding):
    assert read("a.csv", "text,summary\nIt’s wet,rain\n", encoding) == [("It’s wet", "rain")]


def test_the_only_accent_may_be_far_down(read):
    rows = [("plain " * 1000 + "end", "short")] * 400 + [("It’s naïve", "café")]
    assert read("a.csv", delimited(rows), "cp1252") == rows


def test_bytes_that_read_well_in_two_encodings_ask_for_the_flag(read):
    content = "text,summary\n合成,x\n".encode("gbk")
    with pytest.raises(UsageError, match=r"--encoding gb18030 if it says '合成"):
        read("a.csv", content)
    assert read("a.csv", content, encoding="gbk") == [("合成", "x")]


@pytest.mark.parametrize(
    ("text", "encoding"), [("Сегодня идёт дождь", "cp1251"), ("きょうは雨がふります", "shift_jis")]
)
def test_another_encoding_asks_for_the_flag(read, text, encoding):
    with pytest.raises(UsageError, match="--encoding"):
        read("a.csv", delimited([(text, text)]), encoding)
    assert read("a.csv", delimited([(text, text)]), encoding, encoding=encoding) == [(text, text)]


def test_a_byte_order_mark_outranks_the_flag(read):
    assert read("a.csv", delimited(SIMPLIFIED), "utf-8-sig", encoding="gbk") == SIMPLIFIED


def test_one_damaged_byte_costs_one_row(read, caplog):
    content = delimited(SIMPLIFIED).encode() + b"cut \xe4\xb8,short\n"
    assert read("a.csv", content) == SIMPLIFIED
    assert "Line 5: characters that do not decode" in caplog.text
    assert read("a.csv", content, need_summaries=False)[-1] == ("cut \ufffd", "short")


def test_half_an_emoji_in_json_costs_one_row(read):
    assert read("a.jsonl", json_lines(ENGLISH) + '{"text": "cut \\ud83d", "summary": "x"}') == ENGLISH


def test_accents_stored_apart_from_their_letters_are_joined(read):
    assert read("a.csv", "text,summary\ncafe\u0301,x\n") == [("café", "x")]


def test_padding_zeros_are_neither_text_nor_utf16(read):
    assert read("a.csv", "text,summary\nRain fell\0,wet\n") == [("Rain fell", "wet")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030"])
def test_standard_input_is_one_document_a_line(encoding):
    examples = read_documents("text\r\n\r\n今天下雨,明天放晴。\r\n".encode(encoding))
    assert [(example.id, example.text) for example in examples] == [(0, "text"), (1, "今天下雨,明天放晴。")]
