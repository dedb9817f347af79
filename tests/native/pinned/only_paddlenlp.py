"""The folders and the tokenizer of paddlenlp, against its own code."""

import json
from collections import Counter

import numpy as np
import paddle
import pytest
from paddlenlp import transformers

from seqport import AutoModelForSeq2SeqLM, AutoTokenizer, DataCollatorForSeq2Seq, UsageError, native
from seqport.chinese import segment
from tests import reference
from tests.native.common import chinese_rows, read_json
from tests.native.references import SPECIAL_TOKENS
from tests.rows import collate, random_rows
from tests.tokenization.folders import wordpiece_folder

T5_SIZES = reference.T5_SIZES | {"relative_attention_max_distance": 128}
MODELS = {
    "t5": ("T5", T5_SIZES),
    "t5-1.1": ("T5", T5_SIZES | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "bart": ("Bart", reference.BART_SIZES),
    "pegasus": ("Pegasus", reference.BART_SIZES),
}


@pytest.mark.parametrize("safetensors", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_the_built_in_models_open_what_paddlenlp_saves(backend, name, safetensors, tmp_path, caplog):
    family, sizes = MODELS[name]
    paddle.seed(0)
    config = getattr(transformers, f"{family}Config")(vocab_size=reference.VOCABULARY, **sizes)
    peer = getattr(transformers, f"{family}ForConditionalGeneration")(config)
    for parameter in peer.parameters():  # fresh biases are 0 and norms 1, which would hide a mix-up
        parameter.set_value(parameter + paddle.randn(parameter.shape) * 0.15)
    peer.eval()
    peer.save_pretrained(str(tmp_path), safe_serialization=safetensors)
    assert (tmp_path / "model_state.pdparams").exists() != safetensors

    model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, backend=backend)
    batch = collate(model, random_rows(4))
    del batch["labels"]
    output = peer(**{key: paddle.to_tensor(array) for key, array in batch.items()}, use_cache=False)
    expected = (output if isinstance(output, paddle.Tensor) else output[0]).numpy()
    np.testing.assert_allclose(backend.to_numpy(model(**batch).logits), expected, atol=1e-4, rtol=0)
    assert not [record for record in caplog.records if record.name.startswith("seqport")]


def test_a_checkpoint_that_paddlenlp_would_compute_differently_is_refused(backend, references, tmp_path):
    with pytest.raises(UsageError, match="an embedding each"):
        native.load("paddlenlp", str(references / "pegasus-untied"), backend)
    config = read_json(references / "t5" / "config.json") | {"relative_attention_max_distance": 64}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8")
    with pytest.raises(UsageError, match="relative_attention_max_distance"):
        native.load("paddlenlp", str(references / "t5"), backend, config=str(tmp_path / "config.json"))


def tokenizers_for(texts, folder):
    """Ours and paddlenlp's, over the frequent words, characters and word pieces of the texts. The rest is unknown."""
    words = Counter(word for text in texts[:300] for word in segment(text.lower()) if word.strip())
    characters = Counter(character for word in words.elements() for character in word)
    tokens = [token for counts in (words, characters) for token, count in counts.items() if count > 1]
    tokens += [f"##{token}" for token in tokens if token.isascii() or len(token) == 1]
    wordpiece_folder(folder, "pegasus", list(dict.fromkeys([*SPECIAL_TOKENS, *tokens])))
    return AutoTokenizer.from_pretrained(folder), transformers.PegasusChineseTokenizer(str(folder / "vocab.txt"))


def test_the_randeng_tokenizer_gives_paddlenlps_ids_on_csl(backend, shared_data, tmp_path):
    lines = [line for path in sorted((shared_data / "csl").glob("*.jsonl")) for line in path.read_bytes().splitlines()]
    texts = [row[name] for row in map(json.loads, lines) for name in ("text", "summary")]
    ours, theirs = tokenizers_for(texts, tmp_path)
    assert len(texts) > 1000
    assert [text for text in texts if ours(text)["input_ids"] != theirs(text)["input_ids"]] == []


def test_paddlenlps_tokenizer_serves_the_collator_and_opens_here_once_saved(backend, tmp_path):
    texts = [text for row in chinese_rows() for text in row.values()]
    ours, theirs = tokenizers_for(texts, tmp_path / "vocabulary")
    theirs.save_pretrained(str(tmp_path / "saved"))
    reopened = AutoTokenizer.from_pretrained(tmp_path / "saved")
    expected = DataCollatorForSeq2Seq(theirs)([theirs(text) for text in texts])["input_ids"]
    for tokenizer in (ours, reopened):
        found = DataCollatorForSeq2Seq(tokenizer)([tokenizer(text) for text in texts])["input_ids"]
        np.testing.assert_array_equal(found, expected)
