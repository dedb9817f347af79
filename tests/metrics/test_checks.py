import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqport.metrics.checks import check, missing_numbers

SAME = [
    ("1,200", "1200"),
    ("3.50", "3.5"),
    ("three", "3"),
    ("twenty-five", "25"),
    ("two hundred and sixty-one", "261"),
    ("seventeen", "17"),
    ("1.5 million", "1,500,000"),
    ("£5m", "five million"),
    ("$2bn", "2 billion"),
    ("two dozen", "24"),
    ("１２０", "120"),
    ("三百二十名", "320名"),
    ("一百零五", "105"),
    ("十五", "15"),
    ("1.5万", "一万五千"),
    ("3亿2000万", "320,000,000"),
    ("二〇二四年", "2024年"),
    ("百分之三十", "30%"),
    ("三点五", "3.5"),
    ("两人", "2人"),
]


@pytest.mark.parametrize(("one", "other"), SAME)
def test_a_number_is_known_by_its_value_however_it_is_written(one, other):
    assert missing_numbers(one, other) == missing_numbers(other, one) == []
    assert missing_numbers(one, "7777") != []
    assert missing_numbers(other, "7777") != []


@pytest.mark.parametrize(
    ("summary", "source", "missing"),
    [
        ("Four died and 12 were hurt in 2019.", "Three died in 2019, and 120 were hurt.", ["Four", "12"]),
        ("It cost 3 million.", "It cost 3 billion.", ["3 million"]),
        ("共有五人受伤，损失200万元。", "四人受伤，损失200元。", ["五", "200万"]),
        ("One of them won, and no one left often.", "They won.", []),
        ("一般情况十分严重，万一失败。", "情况严重。", []),
        ("Their 3rd win, with two goals.", "Their third win. Both goals were late.", []),
        ("人数为100。", "编号1，100人。", []),
    ],
)
def test_only_the_numbers_that_the_source_lacks_are_named(summary, source, missing):
    assert missing_numbers(summary, source) == missing


@given(
    st.lists(st.sampled_from([*"019.,万亿十百点零两 -mk٣²", "million", "one", "Ninety", "and"]), max_size=12).map(
        "".join
    )
)
def test_a_text_has_every_number_of_its_own(text):
    assert missing_numbers(text, text) == []


def test_new_pairs_and_repeats_are_counted_in_words_or_chinese_characters():
    assert check("The cat sat down.", "the cat stood. Sat down!").new_share == pytest.approx(1 / 3)
    assert check("北京下雪", "北京下雨").new_share == pytest.approx(1 / 3)
    assert check("a b c a b c", "").repeated_share == 1 / 4
    assert check("研究研究研究", "").repeats_itself
    assert check("", "text") == check("word", "")
