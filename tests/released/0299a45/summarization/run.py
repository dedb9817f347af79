"""Fine-tune, evaluate and run a summarizer on PyTorch, MindSpore or Paddle.

    python run.py --backend mindspore
    python run.py --model_name_or_path google-t5/t5-small --train_file train.csv \
        --validation_file dev.csv --test_file test.csv --output_dir tuned
    python run.py recipe.yaml --learning_rate 1e-4

The first line runs the demo. The flags are those of Hugging Face's run_summarization.py; see --help.
Copy this file and change it: pass your own model, metrics or callbacks, or a subclass of the trainer.
"""

from seqport import Seq2SeqTrainer
from seqport.summarization import Job, launch


def main(job: Job) -> None:
    args, datasets = job.training_args, job.datasets
    model = job.load_model()
    trainer = Seq2SeqTrainer(
        model=model,
        args=args,
        data_collator=job.data_collator(model),
        train_dataset=datasets.get("train"),
        eval_dataset=datasets.get("eval"),
        processing_class=job.tokenizer,
        compute_metrics=job.compute_metrics,
    )

    if args.do_train:
        result = trainer.train()  # resumes, if the output folder holds an unfinished run
        trainer.save_model()
        job.record(trainer, "train", result)
    if args.do_eval:
        job.record(trainer, "eval", trainer.predict(datasets["eval"], metric_key_prefix="eval"))
    if args.do_predict:
        job.record(trainer, "predict", trainer.predict(datasets["predict"], metric_key_prefix="predict"))
    job.finish(trainer)


if __name__ == "__main__":
    launch(main)
