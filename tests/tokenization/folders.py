"""Tiny tokenizer folders, laid out like the published ones."""

import json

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


def write_sentencepiece(path, texts=ENGLISH, **options):
    import sentencepiece  # which the device suite may lack

    options = {"vocab_size": 40, "pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1} | options
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=file,
            hard_vocab_limit=False,
            num_threads=1,
            minloglevel=2,
            **options,
        )
    return sentencepiece.SentencePieceProcessor(model_file=str(path))


def english_pegasus_folder(folder, **tokenizer_config):
    write_sentencepiece(folder / "spiece.model", user_defined_symbols=["<n>"])
    write_json(folder / "config.json", model_type="pegasus")
    if tokenizer_config:
        write_json(folder / "tokenizer_config.json", **tokenizer_config)
    return folder


def mbart_folder(folder, tokenizer_class):
    write_sentencepiece(folder / "sentencepiece.bpe.model", unk_id=0, bos_id=1, eos_id=2, pad_id=-1)
    write_json(folder / "config.json", model_type="mbart")
    write_json(folder / "tokenizer_config.json", tokenizer_class=tokenizer_class)
    return folder
