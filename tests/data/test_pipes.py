"""What comes through a pipe reads as its file would, however it is cut up on the way."""

import io
import json
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqport.data import read_examples
from seqport.data.converting import RowRequest
from seqport.data.pipes import read_as_it_comes

TEXTS = st.lists(
    st.sampled_from(["The pool is closed, again.", "北京下雨了。", "Café closed", "Rain"]), min_size=1, max_size=6
)
FORMS = {
    "txt": lambda texts: [*texts[:1], "", *texts[1:]],
    "jsonl": lambda texts: [json.dumps({"id": f"r{n}", "text": x}, ensure_ascii=False) for n, x in enumerate(texts)],
    "csv": lambda texts: ["ticket_id,body", *(f'{n},"{text}"' for n, text in enumerate(texts))],
    "json": lambda texts: json.dumps([{"text": text} for text in texts], indent=1).splitlines(),
}


class Trickle(io.BytesIO):
    def __init__(self, content, size):
        super().__init__(content)
        self.size = size

    def read1(self, most):
        return super().read1(min(most, self.size))


def arrivals(pipe, patch):
    patch.setattr(sys, "stdin", SimpleNamespace(buffer=pipe, isatty=lambda: False))
    return read_as_it_comes(RowRequest(need_summaries=False), None, None, None)


@given(TEXTS, st.sampled_from(list(FORMS)), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.data())
def test_a_pipe_gives_the_rows_of_its_file(tmp_path_factory, texts, form, encoding, data):
    ending = data.draw(st.sampled_from(["\n", "\r\n"]))
    content = (ending.join(FORMS[form](texts)) + data.draw(st.sampled_from(["", ending]))).encode(encoding)
    (path := tmp_path_factory.mktemp("pipe") / f"rows.{form}").write_bytes(content)
    with pytest.MonkeyPatch.context() as patch:
        rows = [row for some in arrivals(Trickle(content, data.draw(st.integers(1, 90))), patch) for row in some]
    assert [row.text for row in rows] == texts
    assert rows == list(read_examples(path, need_summaries=False))


def test_the_first_line_beyond_ascii_settles_a_pipes_encoding(monkeypatch):
    texts = ["It rains.", "\x1b[1mStill\x1b[0m", "今天上午，市政府召开会议，讨论了交通问题。", "雨"]
    pipe = Trickle("".join(f"{text}\n" for text in texts).encode("gbk"), 1)
    assert [row.text for some in arrivals(pipe, monkeypatch) for row in some] == texts


@pytest.mark.parametrize("form", ["txt", "jsonl"])
def test_a_line_is_given_before_the_next_is_read(form, monkeypatch):
    first, *rest = (f"{line}\n".encode() for line in FORMS[form](["Well, it rains.", "北京下雨了。"]))
    pipe = Trickle(b"".join([first, *rest]), 1)
    assert [row.text for row in next(arrivals(pipe, monkeypatch))] == ["Well, it rains."]
    assert pipe.tell() == len(first)
