"""Whether one system's summaries are as good as another's, in plain words."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from seqport.metrics import Interval
from seqport.reports.runs import FEWEST_ROWS, verdict
from seqport.wording import counted


class Measure(NamedTuple):
    title: str
    higher: str
    lower: str
    slight: float  # A loss of no more than this is taken for none.
    style: str


MEASURES = {
    "faithfulness": Measure("Faithfulness", "is more faithful", "is less faithful", 0.05, ".2f"),
    "coverage": Measure("Coverage", "covers more", "covers less", 0.05, ".2f"),
    "rougeL": Measure("ROUGE-L", "has a higher ROUGE-L", "has a lower ROUGE-L", 2, ".1f"),
}


def conclusion(own: str, other: str, gaps: Mapping[str, tuple[Interval, int]], doubt: str = "") -> Iterator[str]:
    """`gaps` has each measure's paired interval, with the number of rows that both systems have a score for.

    `doubt` says why those rows do not stand for all.
    """
    if not gaps:
        yield f"There is nothing to tell {own} from {other} by: no references, and no documents."
    elif not (sound := {name: gap for name, (gap, rows) in gaps.items() if rows >= FEWEST_ROWS}):
        rows = counted(max(rows for _, rows in gaps.values()), "row")
        yield f"{rows} cannot tell whether {own} is as good as {other}. Compare 100 or more."
    else:
        yield from [f"{doubt}, so it is not shown that {own} is as good as {other}."] * bool(doubt)
        yield "On the other rows: " * bool(doubt) + _outcome(own, other, sound)
    if "faithfulness" not in gaps:
        yield "Facts were not checked, and ROUGE can be high for a false summary. That takes --data and a judge."


def _outcome(own: str, other: str, gaps: Mapping[str, Interval]) -> str:
    sides = {name: verdict(gap, FEWEST_ROWS) for name, gap in gaps.items()}
    gains = " and ".join(MEASURES[name].higher for name, side in sides.items() if side == 1)
    losses = " and ".join(MEASURES[name].lower for name, side in sides.items() if side == -1)
    risks = " or ".join(
        f"{-gap.low:{measure.style}} lower in {measure.title if name == 'rougeL' else name}"
        for name, gap in gaps.items()
        if -gap.low > (measure := MEASURES[name]).slight
    )
    if sides.get("coverage") == -1 and gains == MEASURES["faithfulness"].higher:
        return f"{own} does not replace {other}: it {losses}. It {gains}, which is easy for a summary that says less."
    if gains and losses:
        return f"Neither is better in all: {own} {gains}, but {losses}."
    if losses:
        return f"{own} is {'worse' if risks else 'slightly worse'} than {other}: it {losses}."
    if risks:
        found = f"{own} {gains}" if gains else "There is no clear difference"
        return f"{found}, but these rows do not show that {own} is as good as {other}: it may be {risks}."
    if gains:
        return f"{own} is better than {other}: it {gains}."
    return f"{own} is as good as {other}, by these measures: any loss is slight."
