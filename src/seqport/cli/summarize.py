"""`seqport summarize`: files or standard input through a tuned model, with the settings that it was saved with."""

import argparse
import sys

from seqport.backends import BACKENDS, DEVICES, get_backend
from seqport.data import DataArguments, TokenizedDataset, read_documents, read_examples
from seqport.errors import UsageError
from seqport.summarization import loading, scoring
from seqport.summarization.arguments import ModelArguments
from seqport.tokenization import decode_summaries
from seqport.training.arguments import Seq2SeqTrainingArguments
from seqport.training.evaluation import hit_limit
from seqport.training.trainer import Seq2SeqTrainer

HELP = "Summarize files, or each line of standard input, with a tuned model."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a run's output folder, or any model")
    parser.add_argument("files", nargs="*", help="tables, or text with one document a line")
    parser.add_argument("--backend", default="auto", choices=["auto", *BACKENDS])
    parser.add_argument("--device", default="auto", choices=list(DEVICES))
    parser.add_argument("--jsonl", action="store_true", help="print an object with an id for each row")
    parser.add_argument("--batch_size", type=int, default=8)
    for name in ("source_prefix", "max_source_length", "generation_max_length", "num_beams"):
        parser.add_argument(f"--{name}", type=str if name == "source_prefix" else int, help="default: as saved")
    for name in ("text_column", "id_column", "encoding", "delimiter"):
        parser.add_argument(f"--{name}", help="default: detected")


def run(args: argparse.Namespace) -> None:
    if args.files:
        options = {name: getattr(args, name) for name in ("text_column", "id_column", "encoding", "delimiter")}
        examples = read_examples(args.files, need_summaries=False, **options)
    elif sys.stdin.isatty():
        raise UsageError("There is nothing to summarize. Name some files, or pipe in one document a line.")
    else:
        examples = read_documents(sys.stdin.buffer.read(), encoding=args.encoding)

    saved = loading.saved_settings(ModelArguments(args.model))
    source = ModelArguments(args.model, args.backend, model_source=saved.get("model_source", "builtin"))
    backend, config = get_backend(source.backend, args.device), loading.load_config(source)
    positions = config.get("max_position_embeddings") or DataArguments.max_source_length
    data = DataArguments(max_source_length=args.max_source_length or saved.get("max_source_length", positions))
    data.max_target_length = data.val_max_target_length = min(positions, data.max_target_length)
    loading.fit_lengths(source, config, data)
    prefix = loading.default_prefix(source, config) if args.source_prefix is None else args.source_prefix
    settings = Seq2SeqTrainingArguments(
        per_device_eval_batch_size=args.batch_size,
        generation_max_length=args.generation_max_length,
        generation_num_beams=args.num_beams,
    )

    tokenizer = loading.load_tokenizer(source)
    lengths = {"max_source_length": data.max_source_length, "max_target_length": data.max_target_length}
    rows = TokenizedDataset(examples, tokenizer, prefix=prefix, **lengths)
    trainer = Seq2SeqTrainer(loading.load_model(source, backend), settings, processing_class=tokenizer)
    ids = trainer.predict([{"input_ids": row["input_ids"]} for row in rows]).predictions
    assert ids is not None
    summaries = decode_summaries(tokenizer, ids)
    cut_off = hit_limit(ids, trainer.pad_token_id, trainer.generation_config.longest)
    records = scoring.prediction_rows(summaries, examples, cut_off)
    sys.stdout.buffer.write((scoring.as_json_lines(records) if args.jsonl else scoring.as_lines(summaries)).encode())
