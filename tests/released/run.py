"""Fine-tune, evaluate and run a summarizer on PyTorch, MindSpore or Paddle.

    python run.py --backend mindspore
    python run.py --model_name_or_path google-t5/t5-small --train_file train.csv \
        --validation_file dev.csv --test_file test.csv --output_dir tuned
    python run.py recipe.yaml --learning_rate 1e-4

The first line runs the demo. The flags are those of Hugging Face's run_summarization.py; see --help.
Copy this file and change it. The data source, the cleaning, the prompt and the metric each have one place below.
"""

from dataclasses import replace
from typing import Any

from seqport import DataCollatorForSeq2Seq, EvalPrediction, Rouge, Seq2SeqTrainer
from seqport.data import Example, TokenizedDataset, inspect_data
from seqport.summarization import Job, launch
from seqport.tokenization import decode_summaries


def load_data(job: Job) -> dict[str, TokenizedDataset]:
    # The data source. Any list of Example(id, text, references) will do for "train", "eval" or "predict".
    splits = job.read_splits()
    data = job.data_args

    def preprocess(row: Example) -> Example | None:
        """The row as the model is to see it, or None to leave it out. `row.columns` has all its columns by name."""
        # The cleaning, such as row.text.partition("Sent from my phone")[0].
        document = row.text
        # The prompt. The prefix is saved with the model; do whatever else you add here to later texts too.
        prompt = f"{data.source_prefix}{document}"
        # What comes before the document begins every window. In a chat prompt, only the document is ever cut.
        before = prompt.rfind(document)
        row = replace(row, start=row.start + before, tail=row.tail + len(prompt) - before - len(document))
        return replace(row, text=prompt)

    return {
        split: TokenizedDataset(
            rows,
            job.tokenizer,
            preprocess=preprocess,
            max_source_length=data.max_source_length,
            max_target_length=data.max_target_length if split == "train" else data.val_max_target_length,
            long_documents=data.long_documents,
            cache=job.token_cache,
        )
        for split, rows in splits.items()
    }


def main(job: Job) -> None:
    args = job.training_args
    datasets = load_data(job)
    data = job.data_args
    tokenizer = job.tokenizer
    inspect_data(datasets, tokenizer).check()  # warns of cut texts, unknown tokens and rows shared between splits
    model = job.load_model()  # with the adapter that the flags ask for, if any

    collator = DataCollatorForSeq2Seq(
        tokenizer,
        model,
        padding="max_length" if data.pad_to_max_length else "longest",
        max_length=data.max_source_length,
        max_target_length=max(data.max_target_length, data.val_max_target_length),
        label_pad_token_id=-100 if data.ignore_pad_token_for_loss else tokenizer.pad_token_id,
    )
    rouge = Rouge(job.script_args.rouge_chinese_tokens)

    def compute_metrics(prediction: EvalPrediction) -> dict[str, Any]:
        # The references as they were written: decoded labels would be cut short, and lack unknown characters.
        pairs = zip(decode_summaries(tokenizer, prediction.predictions), prediction.dataset.examples, strict=True)
        scored = [(summary, row.references) for summary, row in pairs if row.references]
        summaries, references = zip(*scored, strict=True)

        # The metric. Any that you add can be the --metric_for_best_model.
        scores = rouge.compute(predictions=summaries, references=references, use_stemmer=True)
        metrics: dict[str, Any] = {name: round(100 * score, 4) for name, score in scores.items()}
        metrics["rouge_signature"] = rouge.signature(use_stemmer=True)
        metrics["empty_predictions"] = summaries.count("")
        return metrics

    trainer = Seq2SeqTrainer(
        model=model,
        args=args,
        data_collator=collator,
        train_dataset=datasets.get("train"),
        eval_dataset=datasets.get("eval"),
        processing_class=tokenizer,
        compute_metrics=compute_metrics if args.predict_with_generate else None,
        callbacks=[job.prediction_writer],  # a long prediction is written as it goes, and resumes
    )

    if args.do_train:
        result = trainer.train()  # resumes, if the output folder holds an unfinished run
        trainer.save_model()
        job.record(trainer, "train", result, datasets["train"])
    if args.do_eval:
        output = trainer.predict(datasets["eval"], metric_key_prefix="eval")
        job.record(trainer, "eval", output, datasets["eval"])  # the scores and the summaries
    if args.do_predict:
        output = trainer.predict(datasets["predict"], metric_key_prefix="predict")
        job.record(trainer, "predict", output, datasets["predict"])
    job.finish(trainer)  # the settings, the report and the model card


if __name__ == "__main__":
    launch(main, load_data=load_data)  # --dry_run calls load_data alone
