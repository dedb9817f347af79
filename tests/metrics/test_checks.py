import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqport.metrics.flaws import check, missing_numbers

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
    ("一万五", "15000"),
    ("两千三", "2300"),
    ("三百五", "350"),
    ("一万零五", "10005"),
    ("一万五千三", "15300"),
    ("3万5", "35000"),
    ("3万五", "三万五千"),
    ("两亿三", "2.3亿"),
    ("一萬五", "1.5万"),
    ("壹万伍仟元", "15000元"),
    ("廿三", "23"),
    ("三块五", "3.5元"),
    ("一米八", "1.8米"),
    ("fifteen hundred", "1,500"),
    ("two point five million", "2,500,000"),
    ("one and a half million", "1.5m"),
    ("half a million", "500,000"),
    ("nineteen eighty-four", "1984"),
    ("twenty twenty", "2020"),
    ("twenty five", "25"),
    ("twenty thousand", "20,000"),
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
        ("预算为10005元。", "预算是一万五。", ["10005"]),
        ("房租3000元，票价5万。", "房租3千一个月，票价5万一张。", []),
        ("Am 3. Mai leckte die Pumpe.", "3. Mai: Die Pumpe leckt.", []),
        ("有2人迟到。", "他们俩迟到了。", []),
        ("1. The pump leaks.\n2. 7 seals came.\n3. Halls shut: 2.", "The pump leaks.", ["7", "2"]),
        ("Deaths: 1. Injured: 2. That is all.", "Some were hurt.", ["1", "2"]),
        ("2 pumps leak.", "1. A pump leaks.\n2. It is old.", ["2"]),
        ("12.", "Eleven.", ["12"]),
    ],
)
def test_only_the_numbers_that_the_source_lacks_are_named(summary, source, missing):
    assert missing_numbers(summary, source) == missing


MARKERS = ["1. |2. ", "1) |2) ", "(1) |(2) ", "[1] |[2] ", "- 1. |- 2. ", "**1.** |**2.** ", "1.1. |1.2. ", "١. |٢. "]
MARKERS += ["1、|2、", "（1）|（2）", "１．|２．", "①|②", "十一、|十二、", "（十一）|（十二）"]


@pytest.mark.parametrize("markers", MARKERS)
def test_a_lists_markers_are_no_numbers(markers):
    first, second = markers.split("|")
    assert missing_numbers(f"{first}Rain.\n{second}Snow for 9 days.", "Rain and snow.") == ["9"]


@pytest.mark.parametrize(
    "summary", ["Steps: 1. Mend it. 2. Test it.", "We (1) mend, (2) test and (3) ship.", "措施：1、维修；2、测试。"]
)
def test_nor_are_those_of_a_list_within_a_line(summary):
    assert missing_numbers(summary, "Nothing.") == []


@given(
    st.lists(
        st.sampled_from(
            [
                *"019.,万亿十百点零两 -mk٣²",
                "million",
                "one",
                "Ninety",
                "and",
                "五",
                "块",
                "廿",
                " point ",
                "half a ",
                "twenty ",
            ]
        ),
        max_size=12,
    ).map("".join)
)
def test_a_text_has_every_number_of_its_own(text):
    assert missing_numbers(text, text) == []


def test_new_pairs_and_repeats_are_counted_in_words_or_chinese_characters():
    assert check("The cat sat down.", "the cat stood. Sat down!").new_share == pytest.approx(1 / 3)
    assert check("北京下雪", "北京下雨").new_share == pytest.approx(1 / 3)
    assert check("a b c a b c", "").repeated_share == 1 / 4
    assert check("研究研究研究", "").repeated_share == 1 / 2
    assert check("", "text") == check("word", "")
