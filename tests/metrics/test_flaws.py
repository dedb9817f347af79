from collections import Counter

import pytest

from seqport.metrics.flaws import breaks_off, described, flaws

DIALOGUE = "Ann: The pump in hall two leaks again. Bob: I have ordered a new seal. Ann: Then we shut the hall today."
NEWS = "二号车间的水泵再次漏水。维修部已经订购了新的密封圈。车间今天停工，预计周五恢复生产。"


@pytest.mark.parametrize(
    ("summary", "source", "expected"),
    [
        ("A leak shuts hall two until a seal comes.", DIALOGUE, []),
        ("The pump in hall two leaks again.", DIALOGUE, []),
        ("Pump leaks", DIALOGUE, []),
        ("- The pump leaks.\n- A seal is ordered", DIALOGUE, []),
        ("水泵漏水导致车间停工", NEWS, []),
        ("Ann agrees with Bob and Ann agrees with Bob and Ann agrees with Bob.", DIALOGUE, ["loops"]),
        ("水泵漏水水泵漏水水泵漏水", NEWS, ["loops"]),
        (DIALOGUE, DIALOGUE, ["copies"]),
        (f"Summarize this: {DIALOGUE}", DIALOGUE, ["copies"]),
        (DIALOGUE[:85], DIALOGUE, ["copies", "cut"]),
        (NEWS, NEWS, ["copies"]),
        ("Rain.", "Rain.", ["copies"]),
        (" ", DIALOGUE, ["empty"]),
        ('"",,,,', NEWS, ["empty"]),
        ("Bob will replace the", DIALOGUE, ["cut"]),
        ("水泵坏了。工厂将在", NEWS, ["cut"]),
    ],
)
def test_a_summary_has_the_flaws_that_a_reader_sees(summary, source, expected):
    assert flaws(summary, source, breaks_off(summary)) == expected


def test_a_long_copy_counts_though_it_is_a_small_part_of_its_source():
    words = [f"word{n}" for n in range(1000)]
    assert flaws(" ".join(words[:90]), " ".join(words), hit_limit=False) == ["copies"]


def test_what_is_known_of_the_limit_goes_over_how_a_summary_ends():
    assert flaws("A seal is on its way.", DIALOGUE, hit_limit=True) == ["cut"]
    assert flaws("Bob will replace the", DIALOGUE, hit_limit=False) == []


def test_counts_are_put_into_words():
    assert list(described(Counter(cut=1200, loops=1))) == ["1 repeats itself", "1,200 were cut off"]
