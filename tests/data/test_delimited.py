import csv

import pytest

from seqport.data import read_examples
from seqport.errors import UsageError
from tests.data.writers import ENGLISH, SIMPLIFIED, delimited

WAYS_TO_SAVE = {
    "semicolons": lambda rows: delimited(rows, delimiter=";"),
    "tabs": lambda rows: delimited(rows, delimiter="\t"),
    "pipes": lambda rows: delimited(rows, delimiter="|"),
    "all quoted": lambda rows: delimited(rows, quoting=csv.QUOTE_ALL),
    "backslash escapes": lambda rows: delimited(rows, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
    "windows line ends": lambda rows: delimited(rows, lineterminator="\n").replace("\n", "\r\n"),
    "mac line ends": lambda rows: delimited(rows, lineterminator="\n").replace("\n", "\r"),
    "doubled carriage returns": lambda rows: delimited(rows, lineterminator="\r\r\n"),
    "header case and spaces": lambda rows: delimited(rows, (" TEXT", "Summary ")),
    "columns swapped": lambda rows: delimited([row[::-1] for row in rows], ("summary", "text")),
    "index column": lambda rows: delimited([(n, *row) for n, row in enumerate(rows)], ("", "text", "summary")),
    "title rows": lambda rows: "Articles\nExported on, 3 May\n\n" + delimited(rows),
    "sep line": lambda rows: "sep=;\n" + delimited(rows, delimiter=";"),
    "blank rows": lambda rows: delimited([(), rows[0], ("", " "), *rows[1:], ()]),
    "trailing separators": lambda rows: delimited(rows, lineterminator=",\n"),
    "padded cells": lambda rows: delimited([(f" {text} ", f"{summary}  ") for text, summary in rows]),
    "joined files": lambda rows: "\ufeff" + delimited(rows[:1]) + "\ufeff" + delimited(rows[1:]),
    "end-of-file mark": lambda rows: delimited(rows) + "\x1a",
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize("rows", [ENGLISH, SIMPLIFIED], ids=["english", "chinese"])
@pytest.mark.parametrize("need_summaries", [True, False])
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, caplog, way, rows, need_summaries):
    assert read("a.csv", WAYS_TO_SAVE[way](rows), need_summaries=need_summaries) == rows
    assert not caplog.records


@pytest.mark.parametrize("need_summaries", [True, False])
def test_row_names_without_a_cell_in_the_header_are_not_read_as_text(read, need_summaries):
    with pytest.raises(UsageError, match="more cells than the header has"):
        read("a.csv", delimited([(n, *row) for n, row in enumerate(ENGLISH)]), need_summaries=need_summaries)


def test_a_very_long_field_is_read_whole(read):
    rows = [("word, " * 200_000 + "end", "short"), *ENGLISH]
    assert read("a.csv", delimited(rows)) == rows


def test_tabs_without_quoting_keep_their_quotes_and_backslashes(read):
    rows = [('"Stop," he said.', "a"), ('"Never closed', "b"), ('G\\"odel wrote \\alpha', "c")]
    assert read("a.tsv", "text\tsummary\n" + "".join(f"{a}\t{b}\n" for a, b in rows)) == rows


def test_spaces_around_quoted_cells(read):
    assert read("a.csv", 'text , summary\n"a, b" , "c"\n') == [("a, b", "c")]


def test_an_open_quote_does_not_swallow_the_rows_after_it(read, caplog):
    assert read("a.csv", 'text,summary\n"open,a\nsecond,b\n"third, too",c\n') == [
        ("second", "b"),
        ("third, too", "c"),
    ]
    assert "Line 2: quotes that do not pair up" in caplog.text


def test_an_unquoted_separator_is_not_read_as_the_summary(read, caplog):
    assert read("a.csv", "text,summary\nWell, it rained,wet\nSun,dry\n") == [("Sun", "dry")]
    assert "Line 2: more cells than the header has" in caplog.text


def test_the_commas_of_a_single_column_belong_to_its_text(read):
    content = 'text\nWell, it rained\n"Quoted, too"\nStory, part two\nSun\n'
    expected = [("Well, it rained",), ("Quoted, too",), ("Story, part two",), ("Sun",)]
    assert read("a.csv", content, need_summaries=False) == expected


def test_an_unusual_delimiter_is_asked_for(read):
    content = delimited(ENGLISH, delimiter="^")
    with pytest.raises(UsageError, match="`delimiter`"):
        read("a.csv", content)
    assert read("a.csv", content, delimiter="^") == ENGLISH


def test_a_file_without_a_header_is_read_by_place_only_on_request(read):
    content = delimited(ENGLISH, header=None, delimiter="\t")
    with pytest.raises(UsageError, match="column1"):
        read("a.tsv", content)
    assert read("a.tsv", content, text_column="column1", summary_column="column2") == ENGLISH


def test_broken_rows_do_not_set_the_width_of_a_file_without_a_header(read):
    rows = read("a.csv", 'a,b\n"open\nx"y"z,"\n', text_column="column1", summary_column="column2")
    assert rows == [("a", "b")]


def test_excels_unicode_text_is_a_table(read):
    assert read("a.txt", delimited(SIMPLIFIED, ("正文", "摘要"), delimiter="\t"), "utf-16") == SIMPLIFIED


@pytest.mark.parametrize("first", ["Style, content, and tone matter.", "Article 1", '"Stop," he said.', "[1] Notes"])
@pytest.mark.parametrize("text_column", [None, "named for another split"])
def test_plain_text_is_one_document_a_line(read, first, text_column):
    lines = [first, "Rain fell, all week.", "今天下雨。"]
    rows = read("a.txt", "\n\n".join(lines), need_summaries=False, text_column=text_column)
    assert rows == [(line,) for line in lines]


def test_text_in_tabbed_columns_is_not_taken_for_documents(read):
    with pytest.raises(UsageError, match="`text_column`"):
        read("a.txt", "key\twriteup\n1\tRain fell.\n", need_summaries=False)


def test_plain_text_cannot_be_trained_on(read):
    with pytest.raises(UsageError, match="without summaries"):
        read("a.txt", "Rain fell.\nSun shone.\n")


@pytest.mark.parametrize("last_cell", ["", "x"])
def test_a_file_with_every_cell_in_quotes_may_end_in_an_empty_one(tmp_path, last_cell):
    path = tmp_path / "rows.csv"
    path.write_text(f'"text","summary","note"\n"One, two.","One.","a"\n"Three.","3.","{last_cell}"\n', encoding="utf-8")
    assert [(row.text, row.references) for row in read_examples(path)] == [
        ("One, two.", ("One.",)),
        ("Three.", ("3.",)),
    ]
