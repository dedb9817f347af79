import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqport.metrics import lead_sentences
from seqport.metrics.sentences import split_sentences


@pytest.mark.parametrize(
    "marked",
    [
        "It rained. |Did it? |Yes!",
        "it rained . |the road shut .",
        'She said "Stop." |They stopped.',
        "Dr. J. Doe of the U.S. Navy paid 3.5 dollars, e.g. at example.org. |It was cheap.",
        "See Fig. 2 and No. 7 of Jan. 5. |The answer was no. |Nobody asked.",
        "It wasn't. |It is Bob's. |So am I!",
        "今天下雨。|他说：“带伞！”|真的吗？！|气温3.5度",
        "1.引言很短.|方法很好!|结果呢?|没有",
        "बारिश हुई। |सड़क बंद है।",
    ],
)
def test_sentences_end_where_a_reader_would_end_them(marked):
    assert list(split_sentences(marked.replace("|", ""))) == [part.strip() for part in marked.split("|")]


def test_every_kind_of_line_break_ends_a_sentence():
    assert list(split_sentences("a\r\nb\n\n c <n>d\u2028e")) == list("abcde")


@given(st.text("aA1.!。” \n雨", max_size=40))
def test_splitting_loses_only_white_space(text):
    sentences = list(split_sentences(text))
    assert all(sentences)
    assert "".join("".join(sentences).split()) == "".join(text.split())


def test_the_lead_is_the_first_sentences():
    assert lead_sentences("One. Two. Three.", 2) == "One.\nTwo."
    assert lead_sentences("只有一句", 3) == "只有一句"
    assert lead_sentences("", 1) == ""
