"""Tiny tokenizer folders, laid out like the published ones."""

import json

import sentencepiece

WORDPIECES = [
    *("[PAD]", "[unused1]", "[unused2]", "[unused3]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "\u2028"),
    *("欢迎", "使用", "中国", "选手", "获得", "北京", "蝴蝶"),
    *"北京中国分大学。，,.!()%'-s5",
    *(
        "pad",
        "##dle",
        "##nl",
        "##p",
        "hello",
        "world",
        "69",
        "90",
        "cafe",
        "it",
        "New",
        "York",
        "new",
        "york",
    ),
]
ENGLISH = ["the cat sat on the mat.", "a dog ran to the old barn.", "rain fell on the quiet town."]


def write_json(path, **content):
    path.write_text(json.dumps(content), encoding="utf-8")


def wordpiece_folder(folder, model_type, tokens=WORDPIECES, **tokenizer_config):
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in tokens), encoding="utf-8")
    write_json(folder / "config.json", model_type=model_type)
    if tokenizer_config:
        write_json(folder / "tokenizer_config.json", **tokenizer_config)
    return folder


def english_pegasus_folder(folder, **tokenizer_config):
    folder.mkdir(exist_ok=True)
    with (folder / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(ENGLISH),
            model_writer=file,
            vocab_size=40,
            hard_vocab_limit=False,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
            user_defined_symbols=["<n>"],
            num_threads=1,
            minloglevel=2,
        )
    write_json(folder / "config.json", model_type="pegasus")
    if tokenizer_config:
        write_json(folder / "tokenizer_config.json", **tokenizer_config)
    return folder
