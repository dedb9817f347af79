import io
import logging
import sys

import pytest

from seqport.data import pipes, sources
from seqport.data.converting import RowRequest
from seqport.errors import UsageError
from tests.data.writers import ENGLISH, SIMPLIFIED, TRADITIONAL, delimited, json_array, json_lines

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
ABROAD = {
    "cp1250": "Most přes řeku je kvůli opravě uzavřen a řidiči musí použít objížďku.",
    "cp1251": "Сегодня весь день идёт дождь, и мост через реку закрыт на ремонт.",
    "shift_jis": "今日は一日中雨が降っていて、川の橋は工事のため通れません。",
    "euc-kr": "오늘은 하루 종일 비가 내리고, 강의 다리는 공사 때문에 폐쇄되었습니다.",
}


@pytest.mark.parametrize(("name", "write"), [("a.csv", delimited), ("a.json", json_array), ("a.jsonl", json_lines)])
@pytest.mark.parametrize(
    ("rows", "encoding"),
    [(rows, encoding) for rows in (ENGLISH, SIMPLIFIED, TRADITIONAL) for encoding in UNICODE]
    + [(ENGLISH, "cp1252"), (SIMPLIFIED, "gb18030"), (TRADITIONAL, "gb18030"), (TRADITIONAL, "big5")],
)
def test_every_usual_encoding_reads_the_same(read, name, write, rows, encoding):
    assert read(name, write(rows), encoding) == rows


def test_what_was_detected_is_said(read, caplog):
    with caplog.at_level(logging.INFO):
        read("a.csv", delimited(SIMPLIFIED, delimiter=";"), "gbk")
    assert "2 rows (semicolon-separated, gb18030); text from 'text', summaries from 'summary'" in caplog.text


@pytest.mark.parametrize("encoding", ["gbk", "big5", "cp1252"])
def test_a_file_too_short_to_tell_is_read_in_the_encoding_named(read, encoding):
    assert read("a.csv", "text,summary\nIt’s wet,rain\n", encoding, encoding=encoding) == [("It’s wet", "rain")]


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("shift", range(4))
def test_the_bytes_that_are_judged_may_end_inside_a_character(read, encoding, shift, monkeypatch):
    monkeypatch.setattr(sources, "_EXAMINED_BYTES", 4096)
    rows = [("x" * shift + SIMPLIFIED[0][0] * 400, "开会")]
    assert read("a.csv", delimited(rows), encoding) == rows


@pytest.mark.parametrize("text", ["Zoë Müßig-Françô", "£5 or €6", "a→b", "ÄÖÜ"])
def test_odd_signs_in_utf8_are_not_taken_for_chinese(read, text):
    assert read("a.csv", delimited([(text, "x")])) == [(text, "x")]


def test_the_only_accent_may_be_far_down(read):
    rows = [("plain " * 1000 + "end", "short")] * 400 + [("It’s naïve", "café")]
    assert read("a.csv", delimited(rows), "cp1252") == rows


@pytest.mark.parametrize("encoding", ABROAD)
def test_a_single_row_in_another_language_needs_no_flag(read, encoding):
    assert read("a.csv", delimited([(ABROAD[encoding], "x")]), encoding) == [(ABROAD[encoding], "x")]


@pytest.mark.parametrize("text", ["Press ~{<:Ky~} twice.", "Sizes +AGEAYgBj- differ."])
def test_ascii_is_not_taken_for_an_encoding_of_escapes(read, text):
    assert read("a.csv", delimited([(text, "x")])) == [(text, "x")]


def test_utf8_may_begin_beyond_the_bytes_that_are_judged(read, monkeypatch):
    monkeypatch.setattr(sources, "_EXAMINED_BYTES", 100)
    rows = [("Rain fell.", "wet")] * 20 + SIMPLIFIED
    assert read("a.csv", delimited(rows)) == rows


def test_a_byte_order_mark_outranks_the_flag(read):
    assert read("a.csv", delimited(SIMPLIFIED), "utf-8-sig", encoding="gbk") == SIMPLIFIED


@pytest.mark.parametrize("damage", [b"\xe9", b"\x92", b"\xe4\xb8"])
def test_damaged_chinese_asks_for_the_flag_and_then_costs_one_row(read, caplog, damage):
    content = delimited(SIMPLIFIED * 100).encode() + b"cut " + damage + b",short\n"
    with pytest.raises(UsageError, match='`encoding="utf-8"`'):
        read("a.csv", content)
    assert read("a.csv", content, encoding="utf-8") == SIMPLIFIED * 100
    assert "Line 302: characters that do not decode" in caplog.text
    assert read("a.csv", content, encoding="utf-8", need_summaries=False)[-1] == ("cut \ufffd", "short")


@pytest.mark.parametrize("rows", [ENGLISH, SIMPLIFIED])
def test_a_byte_order_mark_holds_despite_a_damaged_byte(read, rows):
    assert read("a.csv", delimited(rows).encode("utf-8-sig") + b"cut \xff,short\n") == rows


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["😀 Rain", "雨"])
def test_any_character_may_follow_the_mark(read, encoding, text):
    assert read("a.txt", text, encoding, need_summaries=False) == [(text,)]


def test_half_an_emoji_in_json_costs_one_row(read):
    assert read("a.jsonl", json_lines(ENGLISH) + '{"text": "cut \\ud83d", "summary": "x"}') == ENGLISH


def test_accents_stored_apart_from_their_letters_are_joined(read):
    assert read("a.csv", "text,summary\ncafe\u0301,x\n") == [("café", "x")]


def test_padding_zeros_are_neither_text_nor_utf16(read):
    assert read("a.csv", "text,summary\nRain fell\0,wet\n") == [("Rain fell", "wet")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030"])
def test_standard_input_is_one_document_a_line(encoding, monkeypatch):
    piped = "rain\r\n\r\n今天下雨,明天放晴。\r\n".encode(encoding)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(piped))))
    examples = pipes.read_named([pipes.PIPE], RowRequest(None, None, None, False), None, None, None)
    assert [(example.id, example.text) for example in examples] == [(0, "rain"), (1, "今天下雨,明天放晴。")]
