"""A summary holds what the model answered, whole, and nothing that only frames it."""

import copy

import pandas as pd
import pytest
import sentencepiece
import transformers

from seqport import AutoTokenizer, UsageError
from seqport.data import Example, TokenCache, TokenizedDataset
from seqport.inference.prompts import INSTRUCTION
from seqport.tokenization import ChatTokenizer, decode_summaries, marks
from tests.devices import tiny
from tests.models.decoders import CHAT_TEMPLATE, asked, chat_tokenizer
from tests.tokenization.folders import ENGLISH, write_json, write_sentencepiece

LEAK = "The pump leaks."
PLAIN = chat_tokenizer([LEAK, "user assistant system"] * 3, specials=["<|eot|>", "<|user|>"])
IN_PARTS = CHAT_TEMPLATE.replace("message.content", "message.content[0].text")


def with_template(template):
    tokenizer = copy.deepcopy(PLAIN)
    tokenizer.chat_template = template
    return tokenizer


def rows_of(tokenizer, text, summary, length=30, **options):
    examples = [Example(0, text, (summary,))]
    return TokenizedDataset(examples, tokenizer, max_source_length=200, max_target_length=length, **options)


@pytest.mark.parametrize(
    ("template", "end"),
    [
        (CHAT_TEMPLATE, "<|end|>"),
        (CHAT_TEMPLATE.replace("<|end|>", "<|eot|>"), "<|eot|>"),
        (CHAT_TEMPLATE.replace("<|end|>", " <|eot|>\n<|end|>"), "<|eot|>"),
        (IN_PARTS.replace("<|end|>", "<|eot|>"), "<|eot|>"),
        (
            "{% for x in messages %}{{ '<|user|>' if x.role == 'user' else 'A: ' }}{{ x.content }}{% endfor %}",
            "<|user|>",
        ),
        ("{% for x in messages %}{{ x.role }}: {{ x.content }}\n\n{% endfor %}", "<|end|>"),
    ],
)
def test_a_summary_ends_where_the_template_ends_an_answer(template, end):
    tokenizer = ChatTokenizer(with_template(template), sees_images=".text" in template)
    assert PLAIN.decode(rows_of(tokenizer, "a", LEAK)[0]["labels"]) == LEAK + end


def test_an_end_of_a_turn_that_is_not_marked_as_special_is_no_part_of_a_summary():
    tokenizer = with_template(CHAT_TEMPLATE.replace("<|end|>", "<end_of_turn>"))
    tokenizer.add_tokens(["<end_of_turn>"])
    assert decode_summaries(tokenizer, [tokenizer(f"<|start|>{LEAK}<end_of_turn>").input_ids]) == [LEAK]


@pytest.mark.parametrize("is_special", [False, True])
@pytest.mark.parametrize(
    ("written", "summary"),
    [
        (f"<think>\nOkay, so.\n</think>\n\n{LEAK}", LEAK),
        (f"Okay, so someone wants a summary. </think> {LEAK}", LEAK),
        (f"[THINK]Okay.[/THINK]{LEAK}", LEAK),
        (f"<think>Okay.</think>\n<answer>\n{LEAK}\n</answer>", LEAK),
        (f"<|channel|>analysis<|eot|>Okay.<|start|>assistant<|channel|>final<|eot|>{LEAK}", LEAK),
        ("<think>\nOkay, so the limit came first", ""),
        ("Use <thought> and </thought> as tags.", "Use <thought> and </thought> as tags."),
        ("It ends in </thought> now.", "It ends in </thought> now."),
    ],
)
def test_reasoning_is_no_part_of_a_summary(written, summary, is_special):
    tokenizer = with_template(CHAT_TEMPLATE + "{% if add_generation_prompt %}<think>\n{% endif %}")
    tokenizer.add_tokens(["<think>", "</think>", "[THINK]", "[/THINK]", "<|channel|>"], special_tokens=is_special)
    ids = tokenizer(f"<|start|>{written}<|end|><|end|>").input_ids
    assert decode_summaries(tokenizer, [ids]) == decode_summaries(ChatTokenizer(tokenizer), [ids]) == [summary]


@pytest.mark.parametrize(("opening", "closing"), marks.REASONING_TAGS.items())
def test_whichever_block_of_reasoning_the_template_opens_is_closed(opening, closing):
    tokenizer = ChatTokenizer(with_template(CHAT_TEMPLATE + "{% if add_generation_prompt %}" + opening + "{% endif %}"))
    prompt = tokenizer.prompt(LEAK)
    assert PLAIN.decode(prompt).endswith(f"{opening}\n\n{closing}\n\n")
    assert LEAK in decode_summaries(tokenizer, [prompt])[0]


@pytest.mark.parametrize("text", ["## 摘要\n- 预算不变", "1. 使用 Python 3 重写\n   > 引用", "会議 は 終了"])
def test_spaces_that_the_model_wrote_beside_chinese_stay(tmp_path, text):
    PLAIN.save_pretrained(tmp_path)
    write_json(tmp_path / "config.json", model_type="llama")
    for tokenizer in (PLAIN, ChatTokenizer(PLAIN), AutoTokenizer.from_pretrained(tmp_path)):
        ids = PLAIN(text).input_ids
        assert decode_summaries(tokenizer, [ids]) == [tokenizer.decode(ids, skip_special_tokens=True)] == [text]


def test_sentencepiece_keeps_the_spaces_beside_chinese_too(tmp_path):
    pieces = write_sentencepiece(tmp_path / "spiece.model", ["- 预算 不变 python"], vocab_size=30)
    write_json(tmp_path / "config.json", model_type="mt5")
    ids = pieces.encode("- 预算 python 不变")
    assert decode_summaries(AutoTokenizer.from_pretrained(tmp_path), [ids]) == [pieces.decode(ids)]


@pytest.mark.parametrize(
    "summary",
    [
        f"{LEAK}<|eot|>\n",
        f"{LEAK} <|eot|>\n<|end|>",
        f"<|start|>assistant\n{LEAK}<|eot|>",
        f"<think>\n\n</think>\n\n{LEAK}<|eot|>\n",
    ],
)
@pytest.mark.parametrize(
    "text", ["A b.", "<|start|>user\nA b.<|eot|>\n<|start|>assistant", "<|start|>user A b.<|eot|>"]
)
def test_rows_that_have_been_through_the_template_train_and_score_as_plain_ones(text, summary):
    tokenizer = ChatTokenizer(with_template(CHAT_TEMPLATE.replace("<|end|>", "<|eot|>")), "Be brief.")
    rows = rows_of(tokenizer, text, summary)
    assert PLAIN.decode(rows[0]["labels"]) == f"{LEAK}<|eot|>"
    assert rows.fingerprint == rows_of(tokenizer, "A b.", LEAK).fingerprint
    assert rows.examples[0].references == (LEAK,)
    assert rows.targets.ids_of(summary) == rows[0]["labels"].tolist()


@pytest.mark.parametrize("summary", ["w5 w6 </s>", "<pad> w5 w6</s><pad><pad>", "w5 </s> w6"])
def test_the_marks_that_an_encoders_summary_spells_are_dropped_with_a_cache_too(summary, tmp_path):
    tokenizer = tiny.word_tokenizer()
    for _ in range(2):
        rows = rows_of(tokenizer, "w7", summary, cache=TokenCache(tmp_path))
        assert rows[0]["labels"].tolist() == tokenizer("w5 w6").input_ids
        assert rows.examples[0].references == ("w5 w6",)


def test_a_tokenizer_that_adds_no_end_token_still_teaches_the_model_to_stop():
    tokenizer = with_template(None)
    ids = tokenizer(LEAK).input_ids
    assert tokenizer.eos_token_id not in ids
    assert rows_of(tokenizer, LEAK, LEAK)[0]["labels"].tolist() == [*ids, tokenizer.eos_token_id]
    cut = rows_of(tokenizer, LEAK, LEAK, length=3)[0]
    assert (cut["input_ids"].tolist(), cut["labels"].tolist()) == (ids, [*ids[:2], tokenizer.eos_token_id])


@pytest.mark.parametrize("options", [{}, {"user_defined_symbols": ["<n>"]}, {"byte_fallback": True, "vocab_size": 330}])
@pytest.mark.parametrize("model_type", ["t5", "pegasus"])
def test_a_sentencepiece_file_of_byte_pairs_gives_sentencepieces_ids(tmp_path, model_type, options):
    write_sentencepiece(tmp_path / "spiece.model", **{"model_type": "bpe", "vocab_size": 70} | options)
    write_json(tmp_path / "config.json", model_type=model_type)
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model"))
    (tokenizer := AutoTokenizer.from_pretrained(tmp_path)).save_pretrained(saved := tmp_path / "saved")
    write_json(saved / "config.json", model_type=model_type)
    offset = 103 * (model_type == "pegasus")
    for each in (tokenizer, AutoTokenizer.from_pretrained(saved), transformers.AutoTokenizer.from_pretrained(saved)):
        for text in [*ENGLISH, "that rat ate other oats in a barrel", " a  town.<n>the rain <n> fell", "the 龘龘 é"]:
            assert dict(each(text)).keys() == {"input_ids", "attention_mask"}
            assert each(text).input_ids == [*(number + offset for number in pieces.encode(text)), 1]
        assert decode_summaries(each, each(ENGLISH).input_ids) == ENGLISH


def test_byte_pairs_that_mbarts_class_cannot_hold_are_refused(tmp_path):
    special = {"unk_id": 0, "bos_id": 1, "eos_id": 2, "pad_id": -1}
    write_sentencepiece(tmp_path / "sentencepiece.bpe.model", model_type="bpe", **special)
    write_json(tmp_path / "config.json", model_type="mbart")
    with pytest.raises(UsageError, match="is of type BPE"):
        AutoTokenizer.from_pretrained(tmp_path)


def test_the_default_instruction_follows_the_document_and_survives_a_cut():
    tokenizer, lengths = ChatTokenizer(PLAIN), {"max_source_length": 150, "max_target_length": 9}
    whole, cut = TokenizedDataset([Example(0, LEAK), Example(1, LEAK * 99)], tokenizer, prefix=INSTRUCTION, **lengths)
    turn = [{"role": "user", "content": asked(LEAK)}]
    expected = PLAIN.apply_chat_template(turn, add_generation_prompt=True, return_dict=True)["input_ids"]
    assert whole["input_ids"].tolist() == tokenizer.prompt(INSTRUCTION + LEAK) == expected
    assert PLAIN.decode(cut["input_ids"]).endswith(asked("") + "<|end|>\n<|start|>assistant\n")


def test_a_dataframe_is_tokenized_as_its_rows_are():
    tokenizer, lengths = tiny.word_tokenizer(), {"max_source_length": 9, "max_target_length": 9}
    frame = pd.DataFrame({"id": ["a", "b"], "article": ["w5 w6", "w7"], "summary": ["w5", None]}, index=[7, 3])
    rows = TokenizedDataset(frame, tokenizer, **lengths)
    assert list(rows.examples) == [Example("a", "w5 w6", ("w5",)), Example("b", "w7")]
    assert [row["input_ids"].tolist() for row in rows] == tokenizer(["w5 w6", "w7"]).input_ids
    assert rows[0]["labels"].tolist() == tokenizer("w5").input_ids
    assert len(TokenizedDataset(frame[["article"]], tokenizer, **lengths)) == 2
