import copy
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqport.collators import DataCollatorForSeq2Seq
from seqport.errors import UsageError
from tests import reference
from tests.rows import random_rows
from tests.texts import ARTICLES, SUMMARIES

MODEL = SimpleNamespace(config=SimpleNamespace(pad_token_id=0, decoder_start_token_id=0, max_position_embeddings=20))
IDS = st.lists(st.integers(1, 99), min_size=1, max_size=20)


def collate(rows, **options):
    return DataCollatorForSeq2Seq(model=MODEL, **options)(rows)


def rows_of(*lengths):
    return [{"input_ids": [7] * source, "labels": [5] * target} for source, target in lengths]


@pytest.mark.parametrize(
    "options",
    [{}, {"pad_to_multiple_of": 8}, {"padding": "max_length", "max_length": 90}, {"label_pad_token_id": 0}],
    ids=str,
)
def test_batches_equal_those_of_transformers(options):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    model = reference.build("t5")
    rows = [tokenizer(text, text_target=summary) for text, summary in zip(ARTICLES, SUMMARIES, strict=True)]
    batch = DataCollatorForSeq2Seq(tokenizer, model, **options)(rows)
    expected = transformers.DataCollatorForSeq2Seq(tokenizer, model, **options)(rows)
    assert {name: x.tolist() for name, x in batch.items()} == {name: x.tolist() for name, x in expected.items()}


@given(
    st.lists(st.fixed_dictionaries({"input_ids": IDS, "labels": IDS}), min_size=1, max_size=5),
    st.integers(1, 9),
)
def test_padding_loses_nothing_and_leaves_the_rows_untouched(rows, multiple):
    before = copy.deepcopy(rows)
    batch = collate(rows, pad_to_multiple_of=multiple)
    assert rows == before
    for place, row in enumerate(rows):
        assert batch["input_ids"][place][batch["attention_mask"][place] == 1].tolist() == row["input_ids"]
        assert batch["labels"][place][batch["labels"][place] != -100].tolist() == row["labels"]
        assert batch["decoder_input_ids"][place, : len(row["labels"])].tolist() == [0, *row["labels"][:-1]]


@pytest.mark.parametrize(
    ("lengths", "options", "widths"),
    [
        ([(2, 1), (3, 2)], {"max_length": 512}, (3, 2)),  # "longest" is not the model's limit
        ([(2, 3), (3, 5)], {"padding": "max_length", "max_length": 10}, (10, 10)),
        ([(2, 3)], {"padding": "max_length", "max_length": 10, "max_target_length": 4}, (10, 4)),
        ([(9, 3)], {"pad_to_multiple_of": 8}, (16, 8)),
        ([(17, 3)], {"pad_to_multiple_of": 8}, (20, 8)),  # rounding stops at the position table
        ([(4, 3), (4, 3)], {"padding": False}, (4, 3)),
    ],
)
def test_widths_in_each_padding_mode(lengths, options, widths):
    batch = collate(rows_of(*lengths), **options)
    assert (batch["input_ids"].shape[1], batch["labels"].shape[1]) == widths
    assert (batch["labels"] == -100).sum() == sum(widths[1] - target for _, target in lengths)


def test_decoder_inputs_are_the_labels_shifted_right():
    assert collate([{"input_ids": [7], "labels": [5, 1, -100]}])["decoder_input_ids"].tolist() == [[0, 5, 1]]


def test_a_tokenizer_that_pads_on_the_left_is_overruled(caplog):
    batch = collate(rows_of((1, 1), (2, 2)), tokenizer=SimpleNamespace(pad_token_id=0, padding_side="left"))
    assert (batch["input_ids"][0].tolist(), batch["labels"][0].tolist()) == ([7, 0], [5, -100])
    assert "pads on the left" in caplog.text


def test_rows_without_labels():
    assert collate([{"input_ids": [7]}]).keys() == {"input_ids", "attention_mask"}
    mixed = collate([{"input_ids": [7]}, {"input_ids": [7], "labels": [5]}], label_pad_token_id=0)
    assert mixed["labels"].tolist() == [[-100], [5]]


def test_extra_fields_pass_through_but_token_type_ids_do_not():
    rows = [
        {"input_ids": [7] * n, "token_type_ids": [0] * n, "id": f"00{n}", "tags": ["a"] * n, "weight": n / 2}
        | {"pixel_values": np.full((3, 2, 2), n, np.float16), "spans": [1] * n}
        for n in (1, 2)
    ]
    batch = collate(rows)
    assert "token_type_ids" not in batch
    assert (batch["id"], batch["tags"], batch["spans"]) == (
        ["001", "002"],
        [["a"], ["a", "a"]],
        [[1], [1, 1]],
    )
    assert (batch["pixel_values"].shape, batch["pixel_values"].dtype) == ((2, 3, 2, 2), np.float16)
    assert batch["weight"].tolist() == [0.5, 1]


def test_it_runs_in_a_worker_with_no_framework():
    collator = DataCollatorForSeq2Seq(model=reference.build("pegasus"))
    worker = (
        "import pickle, sys; collator, rows = pickle.load(sys.stdin.buffer); print(len(collator(rows)['labels']),"
        "*{'torch', 'mindspore', 'paddle'} & set(sys.modules))"
    )
    job = pickle.dumps((collator, random_rows(2)))
    assert subprocess.run([sys.executable, "-c", worker], input=job, capture_output=True).stdout.strip() == b"2"


def test_it_returns_the_tensors_of_any_backend(backend):
    for kind in (backend, backend.name, {"torch": "pt", "mindspore": "ms", "paddle": "pd"}[backend.name]):
        batch = collate([{"input_ids": [7, 8], "id": "a"}], return_tensors=kind)
        assert type(batch["input_ids"]).__module__.startswith(backend.name)
        assert (backend.to_numpy(batch["input_ids"]).tolist(), batch["id"]) == ([[7, 8]], ["a"])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([], {}, "no rows"),
        ([{"text": "a b"}], {}, "needs input_ids"),
        (rows_of((2, 1), (3, 1)), {"padding": False}, "sources differ in length"),
        (rows_of((2, 5)), {"padding": "max_length", "max_length": 4}, "target has 5 tokens"),
        (rows_of((2, 1)), {"padding": "max_length"}, "needs max_length"),
        (rows_of((2, 1)), {"padding": "left"}, "Unknown padding"),
    ],
)
def test_mistakes_are_named(rows, options, message):
    with pytest.raises(UsageError, match=message):
        collate(rows, **options)
