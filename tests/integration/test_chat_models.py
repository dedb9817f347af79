"""SmolLM2 against transformers."""

import pytest

from seqport import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq, hub
from seqport.data import Example, TokenizedDataset
from seqport.inference.prompts import INSTRUCTION
from seqport.tokenization import ChatTokenizer
from tests.models import decoders
from tests.texts import ARTICLES, SUMMARIES

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_the_prompts_the_loss_and_the_tokens_are_those_of_transformers(backend):
    import torch

    model, theirs = AutoModelForCausalLM.from_pretrained(NAME, backend=backend), decoders.load(hub.model_folder(NAME))
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    examples = [Example(n, ARTICLES[n], (SUMMARIES[n],)) for n in range(2)]
    lengths = {"max_source_length": 512, "max_target_length": 64}
    rows = list(TokenizedDataset(examples, ChatTokenizer(tokenizer), prefix=INSTRUCTION, **lengths))
    for example, row in zip(examples, rows, strict=True):
        turns = {"user": decoders.asked(example.text), "assistant": example.references[0]}
        whole = tokenizer.apply_chat_template([{"role": k, "content": x} for k, x in turns.items()], return_dict=True)
        assert [*row["input_ids"], *row["labels"]] == whole["input_ids"][:-1]  # a line's end follows the turn

    batch = DataCollatorForSeq2Seq(tokenizer, model)(rows)
    with backend.no_grad(), torch.no_grad():
        loss, tokens = model.loss(batch)
        expected = sum(decoders.summed_loss(theirs, row).item() for row in rows)
    assert float(backend.to_numpy(loss)) / tokens == pytest.approx(expected / tokens, abs=1e-4)
    prompts = [row["input_ids"].tolist() for row in rows]
    for beams in (1, 3):
        found = model.generate_summaries(prompts, num_beams=beams, max_new_tokens=14)[:, 1:].tolist()
        assert decoders.up_to_ends(found, 2) == decoders.continuations(
            theirs, prompts, num_beams=beams, max_new_tokens=14
        )
