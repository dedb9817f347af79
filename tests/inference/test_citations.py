import pytest

from seqport import citations
from seqport.data import Example
from seqport.data.examples import WholeFile
from seqport.metrics import Prediction

REPORT = (
    "The council met on Friday. Engineers found cracks in the deck.\nThe bridge closes for six weeks. Buses go round."
)
MAIL = "Order 5521 is late. The customer asks for a refund. Nobody has called back."
CHINESE = "市议会周五开会。工程师在桥面发现裂缝。大桥将封闭六周。公交车全部绕行。"


def cited(summary, *documents):
    return citations.cited(Prediction(0, summary), [(summary, documents)])


def found(summary):
    return [(each["sentence"], each["id"], each["text"]) for each in summary.citations]


def test_a_sentence_cites_the_few_that_support_it_and_an_invented_one_cites_none():
    documents = (
        Example("report", REPORT, file=WholeFile("page", ((0, 1), (REPORT.index("The bridge"), 2)))),
        Example(7, MAIL),
    )
    summary = cited(
        "Cracks in the deck close the bridge for six weeks. The mayor resigned. A refund is asked for.", *documents
    )
    assert found(summary) == [
        (1, "report", "The bridge closes for six weeks."),
        (1, "report", "Engineers found cracks in the deck."),
        (3, 7, "The customer asks for a refund."),
    ]
    assert summary.unsupported == (2,)
    assert [each.get("page") for each in summary.citations] == [2, 1, None]
    assert [{"report": REPORT, 7: MAIL}[x["id"]][slice(*x["span"])] for x in summary.citations] == [
        x["text"] for x in summary.citations
    ]
    assert citations.as_text(summary).splitlines() == [
        "Cracks in the deck close the bridge for six weeks. [1][2] The mayor resigned. [no source found] "
        "A refund is asked for. [3]",
        "  [1] report, page 2: The bridge closes for six weeks.",
        "  [2] report, page 1: Engineers found cracks in the deck.",
        "  [3] row 7: The customer asks for a refund.",
        "",
    ]


def test_chinese():
    summary = cited("大桥封闭六周。市长已经辞职。", Example(0, CHINESE), Example(1, MAIL))
    assert (found(summary), summary.unsupported) == ([(1, 0, "大桥将封闭六周。")], (2,))


def test_no_citation_is_a_whole_passage():
    parts = [f"item{n}a item{n}b" for n in range(6)]
    assert len(cited(" ".join(parts), Example(0, "\n\n".join(parts))).citations) == citations.MOST_SOURCES
    captions = " ".join(f"word{n}" for n in range(2000))
    [only] = cited("word900 word901", Example(0, captions)).citations
    assert "word900" in only["text"] and len(only["text"]) <= citations.LONGEST_SOURCE


def test_spans_lie_in_the_document_as_read_whatever_a_template_and_a_cleaning_did():
    row = Example(0, f"Read: {MAIL[20:].upper()}", start=6, original=f"Read: {MAIL}")
    assert [MAIL[slice(*x["span"])] for x in cited("Nobody called back.", row).citations] == ["Nobody has called back."]


def test_a_judge_is_asked_about_each_sentence_with_all_that_it_cites():
    def judge(rows):
        return [{"score": row.source.count("\n") + 0.5} for row in rows]

    judge.score_name = "score"
    summary = cited("Cracks in the deck close the bridge for six weeks. Buses go round.", Example(0, REPORT))
    assert [x["support"] for x in citations.with_support([summary], judge)[0].citations] == [1.5, 1.5, 0.5]


@pytest.mark.parametrize("name", ["scitldr", "csl"])
def test_most_references_cite_their_own_document_among_ten(shared_data, name):
    from benchmarks.documents import count_citations
    from seqport.data import read_examples

    counts = count_citations(read_examples(shared_data / name / "validation.jsonl")[:100])
    assert counts["its own document"] > 0.75 * counts["sentences"] > 10 * counts["another document"]
