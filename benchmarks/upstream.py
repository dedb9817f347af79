"""The peer for docs/results.md: one epoch with transformers' own trainer, and nothing of seqport's.

python -m benchmarks.upstream DATA OUTPUT
"""

import json
import sys
from pathlib import Path

MODEL, PREFIX = "google-t5/t5-small", "summarize: "
SOURCE_LENGTH, TARGET_LENGTH = 512, 64
SETTINGS = {"learning_rate": 3e-4, "num_train_epochs": 1, "seed": 42, "logging_steps": 5, "save_strategy": "no"}


def main(data: Path, output: Path) -> None:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL)

    def tokenized(split: str) -> list[dict[str, list[int]]]:
        rows = map(json.loads, (data / f"{split}.jsonl").read_bytes().splitlines())
        return [
            dict(tokenizer(PREFIX + row["text"], truncation=True, max_length=SOURCE_LENGTH))
            | {"labels": tokenizer(text_target=row["summary"], truncation=True, max_length=TARGET_LENGTH).input_ids}
            for row in rows
        ]

    args = transformers.Seq2SeqTrainingArguments(str(output), predict_with_generate=True, use_cpu=True, **SETTINGS)
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    trainer = transformers.Seq2SeqTrainer(model, args, collator, tokenized("train"))
    trainer.train()
    trainer.save_state()
    ids = trainer.predict(tokenized("test"), max_length=TARGET_LENGTH, num_beams=1).predictions.clip(min=0)
    summaries = tokenizer.batch_decode(ids, skip_special_tokens=True)
    lines = "".join(" ".join(summary.split()) + "\n" for summary in summaries)
    (output / "generated_predictions.txt").write_text(lines, encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
