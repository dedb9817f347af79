import gzip

import pytest

from seqport.data import limits
from seqport.errors import UsageError
from tests.data.writers import HEADER, delimited, json_array, json_lines, parquet, workbook

TEXT_FORMATS = [("a.csv", delimited), ("a.json", json_array), ("a.jsonl", json_lines)]


def test_the_field_limit_is_exact(read):
    text = "a" * limits.MAX_FIELD_CHARACTERS
    assert read("a.jsonl", json_lines([(text, "b")])) == [(text, "b")]
    with pytest.raises(UsageError, match=r"line 2: a field is longer than the limit of 10,000,000"):
        read("a.jsonl", json_lines([("a", "b"), (text + "a", "b")]))


@pytest.mark.parametrize(("name", "write"), TEXT_FORMATS)
@pytest.mark.parametrize("text", ["a" * 3_000_000, "line\n" * 600_000], ids=["one line", "many lines"])
def test_an_endless_row_is_refused(read, monkeypatch, name, write, text):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 1000)
    with pytest.raises(UsageError, match="row is longer than the limit"):
        read(name, write([("a", "b"), (text, "b")]))


@pytest.mark.parametrize("frame", ["{0}\n{0}\n", "[{0}]"], ids=["lines", "array"])
def test_the_nesting_limit_is_exact(read, frame):
    def nested(depth):
        return frame.format('{"text": "a", "summary": ' + "[" * (depth - 1) + '"b"' + "]" * (depth - 1) + "}")

    assert read("a.json", nested(limits.MAX_NESTING))[0] == ("a", "b")
    for depth in (limits.MAX_NESTING + 1, 100_000):
        with pytest.raises(UsageError, match="nested deeper than the limit of 32"):
            read("a.json", nested(depth))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv.gz", lambda rows: gzip.compress(delimited(rows).encode())),
        ("a.xlsx", lambda rows: workbook(Data=[HEADER, *((f"{n}{a}", b) for n, (a, b) in enumerate(rows))])),
        ("a.parquet", parquet),
    ],
)
def test_a_file_that_unpacks_out_of_proportion_is_refused(read, monkeypatch, name, write):
    content = write([("a" * 30_000, "b")] * 100)
    assert len(read(name, content)) == 100
    monkeypatch.setattr(limits, "FREE_UNPACKED_BYTES", 1000)
    with pytest.raises(UsageError, match="unpacks to more than"):
        read(name, content)


def test_quotes_that_never_close_are_refused_before_time_grows_quadratically(read):
    with pytest.raises(UsageError, match="too many quotes are never closed"):
        read("a.csv", "text,summary\n" + 'a","b\n' * 5000)
