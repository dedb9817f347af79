"""How documents are cut into parts and brought down to one, with a stand-in for the model."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqport import AutoTokenizer
from seqport.data import Example, TokenizedDataset
from seqport.long_documents import condensed
from tests.tokenization.folders import wordpiece_folder

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcq.?:下雨了。，"]


@pytest.fixture(scope="module")
def condense(tmp_path_factory):
    """The pieces of each text, and the sources that each pass was given."""
    tokenizer = AutoTokenizer.from_pretrained(wordpiece_folder(tmp_path_factory.mktemp("parts"), "bart", TOKENS))

    def run(texts, limit, write=lambda text: "c", head=""):
        examples = [Example(n, head + text, start=len(head)) for n, text in enumerate(texts)]
        rows = TokenizedDataset(
            examples, tokenizer, prefix="q: ", max_source_length=limit, long_documents="parts", max_target_length=8
        )
        passes = []

        def summarize(parts):
            passes.append(parts)
            return [write(part.text) for part in parts.examples]

        last, by_row = condensed(rows, summarize, examples)
        passes.append(last)
        pieces = [[text[start:end] for start, end, _ in parts] for text, parts in zip(texts, by_row, strict=True)]
        return pieces, passes

    return run


@pytest.mark.parametrize(
    "pieces",
    [
        ["a a a. b b b.\n\n", "c.\nc c c. a"],
        ["a a a. b b b.\n", "c. c c c. a"],
        ["a a a. b b b. ", "c c c c c c."],
        ["下雨了。下雨了。", "下雨了，下雨了。"],
        ["下雨下雨下雨下雨，", "下雨下雨下雨"],
        ["下雨" * 5 + "了", "下雨"],
    ],
)
def test_cuts_fall_at_paragraphs_then_sentences_then_pauses(condense, pieces):
    assert condense(["".join(pieces)], limit=15)[0] == [pieces]


def test_all_documents_share_each_pass_and_each_part_begins_with_the_question(condense):
    _, passes = condense(["a a a. " * 12, "b.", "b b b. " * 2], limit=12, head="c? ")
    assert [[row.id for row in rows.examples] for rows in passes] == [[0] * 12 + [2] * 2, [0, 0], [0, 1, 2]]
    assert [row.text for row in passes[0].examples] == ["c? a a a."] * 12 + ["c? b b b."] * 2
    assert [row.text for row in passes[-1].examples] == ["c? c\nc", "c? b.", "c? c\nc"]


@given(
    st.text("ab .\n下。", max_size=300),
    st.integers(10, 30),
    st.sampled_from([lambda text: text * 3, lambda text: "", lambda text: "a " * 99]),
    st.sampled_from(["", "c? ", "c " * 50]),
)
def test_it_reads_everything_and_ends_whatever_the_model_writes(condense, text, limit, write, head):
    [pieces], passes = condense([text], limit, write, head)
    assert "".join(pieces) == text
    assert max(passes[0].sources.full_lengths) <= limit
    assert all(len(later) < len(earlier) or len(later) == 1 for earlier, later in itertools.pairwise(passes))
