"""Whether one system's summaries are as good as another's, in plain words."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from seqport.metrics import Interval
from seqport.reports.language import tr
from seqport.reports.runs import FEWEST_ROWS, verdict


class Measure(NamedTuple):
    title: str
    higher: str
    lower: str
    risk: str
    slight: float  # A loss of no more than this is taken for none.


MEASURES = {
    "faithfulness": Measure(
        "Faithfulness", "is more faithful", "is less faithful", "{:.2f} lower in faithfulness", 0.05
    ),
    "coverage": Measure("Coverage", "covers more", "covers less", "{:.2f} lower in coverage", 0.05),
    "rougeL": Measure("ROUGE-L", "has a higher ROUGE-L", "has a lower ROUGE-L", "{:.1f} lower in ROUGE-L", 2),
}


def conclusion(own: str, other: str, gaps: Mapping[str, tuple[Interval, int]], doubt: str = "") -> Iterator[str]:
    """`gaps` has each measure's paired interval, with the number of rows that both systems have a score for.

    `doubt` says why those rows do not stand for all.
    """
    say = functools.partial(tr, own=own, other=other)
    if not gaps:
        yield say("There is nothing to tell {own} from {other} by: no references, and no documents.")
    elif not (sound := {name: gap for name, (gap, rows) in gaps.items() if rows >= FEWEST_ROWS}):
        most = max(rows for _, rows in gaps.values())
        yield say("{rows:row} cannot tell whether {own} is as good as {other}. Compare 100 or more.", rows=most)
    else:
        yield from [say("{doubt}, so it is not shown that {own} is as good as {other}.", doubt=doubt)] * bool(doubt)
        yield tr("On the other rows: ") * bool(doubt) + _outcome(own, other, sound)
    if "faithfulness" not in gaps:
        yield tr("Facts were not checked, and ROUGE can be high for a false summary. That takes --data and a judge.")


def _outcome(own: str, other: str, gaps: Mapping[str, Interval]) -> str:
    sides = {name: verdict(gap, FEWEST_ROWS) for name, gap in gaps.items()}
    gains = tr(" and ").join(tr(MEASURES[name].higher) for name, side in sides.items() if side == 1)
    losses = tr(" and ").join(tr(MEASURES[name].lower) for name, side in sides.items() if side == -1)
    risks = tr(" or ").join(
        tr(MEASURES[name].risk, -gap.low) for name, gap in gaps.items() if -gap.low > MEASURES[name].slight
    )
    say = functools.partial(tr, own=own, other=other, gains=gains, losses=losses, risks=risks)
    if sides.get("coverage") == -1 and gains == tr(MEASURES["faithfulness"].higher):
        return say(
            "{own} does not replace {other}: it {losses}. It {gains}, which is easy for a summary that says less."
        )
    if gains and losses:
        return say("Neither is better in all: {own} {gains}, but {losses}.")
    if losses and risks:
        return say("{own} is worse than {other}: it {losses}.")
    if losses:
        return say("{own} is slightly worse than {other}: it {losses}.")
    if risks:
        found = say("{own} {gains}" if gains else "There is no clear difference")
        return found + say(", but these rows do not show that {own} is as good as {other}: it may be {risks}.")
    if gains:
        return say("{own} is better than {other}: it {gains}.")
    return say("{own} is as good as {other}, by these measures: any loss is slight.")
