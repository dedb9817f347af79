import copy

import pytest

from seqport.data import Example, TokenizedDataset
from seqport.errors import UsageError
from tests.data.writers import ENGLISH, SIMPLIFIED

EXAMPLES = [Example(n, text, (f"{summary} {text}", "second")) for n, (text, summary) in enumerate(ENGLISH + SIMPLIFIED)]
EXAMPLES += [Example("empty", ""), Example("special", "a </s> b <pad>", ("x",))]


def tokenize(examples, tokenizer, source=16, target=8, prefix=""):
    return TokenizedDataset(examples, tokenizer, prefix=prefix, max_source_length=source, max_target_length=target)


@pytest.fixture(scope="module", params=["t5", "bart", "pure python"])
def tokenizer(request, load_tokenizer, t5_tokenizer):
    from transformers import ByT5Tokenizer

    if request.param == "pure python":
        return ByT5Tokenizer()
    return copy.deepcopy(t5_tokenizer) if request.param == "t5" else load_tokenizer("facebook/bart-base")


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(("source", "target"), [(7, 3), (16, 8), (1000, 1000)])
def test_rows_equal_the_tokenizers_own_truncation(tokenizer, monkeypatch, side, source, target):
    monkeypatch.setattr(tokenizer, "truncation_side", side)
    prefix = "sum: "
    dataset = tokenize(EXAMPLES, tokenizer, source, target, prefix=prefix)
    for example, row in zip(EXAMPLES, dataset, strict=True):
        expected = dict(tokenizer(prefix + example.text, truncation=True, max_length=source))
        expected.pop("token_type_ids", None)
        if example.references:
            encoded = tokenizer(text_target=example.references[0], truncation=True, max_length=target)
            expected["labels"] = encoded["input_ids"]
        assert {name: values.tolist() for name, values in row.items()} == expected
    assert dataset.source_lengths.tolist() == [len(row["input_ids"]) for row in dataset]
    assert dataset.target_lengths.tolist() == [len(row.get("labels", [])) for row in dataset]


def test_no_truncation_is_left_to_be_saved_with_the_tokenizer(t5_tokenizer):
    tokenize(EXAMPLES, t5_tokenizer)
    assert t5_tokenizer.backend_tokenizer.truncation is None
    assert t5_tokenizer.backend_tokenizer.padding is None


def test_ids_beyond_two_bytes_survive_and_token_types_are_dropped():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 250_000}, unk_token="?"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    names = ["input_ids", "token_type_ids", "attention_mask"]
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, model_input_names=names)
    dataset = tokenize([Example(0, "a a"), Example(1, "a b")], tokenizer)
    assert [row["input_ids"].tolist() for row in dataset] == [[1, 1], [1, 250_000]]
    assert set(dataset[-1]) == {"input_ids", "attention_mask"}


def test_rows_line_up_across_batches(t5_tokenizer):
    examples = [Example(n, str(n), (str(-n),) if n % 3 else ()) for n in range(600)]
    dataset = tokenize(examples, t5_tokenizer)
    for number in (1, 256, 599):
        assert t5_tokenizer.decode(dataset[number]["input_ids"][:-1]) == str(number)
        assert t5_tokenizer.decode(dataset[number]["labels"][:-1]) == str(-number)


def test_the_fingerprint_follows_the_ids_alone(t5_tokenizer):
    def fingerprint(*rows):
        return tokenize([Example(id(rows), text, (summary,)) for text, summary in rows], t5_tokenizer).fingerprint

    first, second = ("rain fell", "wet"), ("sun", "dry")
    assert fingerprint(first, second) == fingerprint(("rain  fell", "wet"), second)
    others = [(first, second), (second, first), (first,), (first, ("sun", "hot")), (first, second[::-1])]
    assert len({fingerprint(*rows) for rows in others}) == len(others)


def test_a_length_without_room_for_text_is_refused(t5_tokenizer):
    with pytest.raises(UsageError, match="`max_source_length=1` leaves no room"):
        tokenize(EXAMPLES, t5_tokenizer, source=1)
