"""Tune t5-small with the library alone: python minimal.py train.jsonl test.jsonl [backend]"""

import sys

import seqport
from seqport.data import read_examples

train_file, test_file, backend = [*sys.argv[1:], "auto"][:3]
tokenizer = seqport.AutoTokenizer.from_pretrained("google-t5/t5-small")
model = seqport.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small", backend=backend)


def tokenize(text: str, summary: str) -> dict[str, list[int]]:
    source = tokenizer("summarize: " + text, truncation=True, max_length=512)
    target = tokenizer(text_target=summary, truncation=True, max_length=64)
    return {"input_ids": source["input_ids"], "labels": target["input_ids"]}


train, test = read_examples(train_file), read_examples(test_file)
trainer = seqport.Seq2SeqTrainer(
    model=model,
    args=seqport.Seq2SeqTrainingArguments(
        output_dir="outputs/minimal",
        overwrite_output_dir=True,
        learning_rate=3e-4,
        num_train_epochs=1,
        generation_max_length=64,
    ),
    data_collator=seqport.DataCollatorForSeq2Seq(tokenizer, model),
    train_dataset=[tokenize(row.text, row.references[0]) for row in train],
    processing_class=tokenizer,
)
trainer.train()
trainer.save_model()

output = trainer.predict([tokenize(row.text, row.references[0]) for row in test])
summaries = tokenizer.batch_decode(output.predictions, skip_special_tokens=True)
print(seqport.Rouge().compute(predictions=summaries, references=[row.references for row in test], use_stemmer=True))
