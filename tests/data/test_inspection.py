import pytest

from seqport.data import Example, TokenizedDataset, inspect_data, read_examples
from seqport.errors import UsageError


@pytest.fixture
def inspect(t5_tokenizer):
    def inspect(source=512, **splits):
        datasets = {
            name: TokenizedDataset(
                rows, t5_tokenizer, prefix="summarize: ", max_source_length=source, max_target_length=128
            )
            for name, rows in splits.items()
        }
        return inspect_data(datasets, t5_tokenizer)

    return inspect


def words(count):
    return Example(count, " ".join(["rain"] * count), ("wet",))


def test_the_description_has_lengths_before_truncation_and_rows_as_the_model_sees_them(inspect):
    # The prefix and the end token add three to each length.
    report = inspect(train=[words(n) for n in range(1, 101)], eval=[words(100), words(101)], source=78)
    lines = [" ".join(line.split()) for line in report.describe().splitlines()]
    assert "train documents 100 53 93 102 103 78 25.0% 0.0%" in lines
    assert "train and eval: 1" in lines
    assert "input: summarize: rain rain</s>" in lines


def test_a_real_run_warns_of_truncation_unknown_tokens_and_shared_rows(inspect, caplog):
    rows = [words(30), Example(1, "rain 今天下雨", ("wet",))]
    inspect(train=rows, eval=rows[:1], source=20).check()
    assert "1 of the train documents (50%) is cut to 20 tokens; the longest has 33" in caplog.text
    assert "tokens in the train documents are unknown" in caplog.text
    assert "Rows of eval whose document is also in train: 1" in caplog.text


def test_sound_data_passes_in_silence(inspect, caplog):
    inspect(train=[words(3)], predict=[Example(0, ""), Example(1, "sun " * 200 + "☀")]).check()
    assert not caplog.records


def test_a_run_of_unknown_characters_counts_in_full(inspect):
    # As tokens, this summary is mostly known: one <unk> among a space and the pieces of "GPU".
    rows = [Example(0, "text", ("GPU (基于并行计算的图像分割方法)",))]
    with pytest.raises(UsageError, match="seqport extend-vocabulary"):
        inspect(train=rows).check()
    inspect(predict=rows).check()


def test_control_characters_do_not_reach_the_terminal():
    from transformers import ByT5Tokenizer

    tokenizer = ByT5Tokenizer()
    dataset = TokenizedDataset([Example(0, "\x1b[2J")], tokenizer, max_source_length=9, max_target_length=9)
    assert "input:  \\x1b[2J" in inspect_data({"predict": dataset}, tokenizer).describe()


def test_t5_stops_on_real_chinese_and_not_on_real_english(inspect, shared_data):
    inspect(train=read_examples(shared_data / "scitldr" / "validation.jsonl")).check()
    with pytest.raises(UsageError, match="seqport extend-vocabulary"):
        inspect(train=read_examples(shared_data / "csl" / "validation.jsonl")).check()
