"""run.py is for copying: each of the usual changes is one edit."""

import runpy
from statistics import fmean

import pytest

from seqport import UsageError
from seqport.console import with_flags
from seqport.data import Example, TokenizedDataset, read_examples
from seqport.summarization import launch
from tests.script.places import ENGLISH, SCRIPT, losses, read

TICKETS = [["title", "text", "summary"], *([f"bus {word}", "the pool is closed", "closed"] for word in ("late", "new"))]


@pytest.fixture
def edited(flags, tmp_path):
    def run_edited(old, new, **changes):
        script = SCRIPT.read_text(encoding="utf-8")
        assert script.count(old) == 1
        (tmp_path / "mine.py").write_text(script.replace(old, new), encoding="utf-8")
        mine = runpy.run_path(str(tmp_path / "mine.py"))
        launch(mine["main"], argv=flags(**{"max_steps": 1} | changes), load_data=mine["load_data"])
        return tmp_path / "run"

    return run_edited


def test_the_prompt_may_use_any_column_and_a_dry_run_shows_it(edited, table, capsys):
    files = {"train_file": table("tickets.csv", *TICKETS), "validation_file": None, "test_file": None}
    edited("document = row.text\n", "document = row.columns['title'] + ' ' + row.text\n", dry_run=True, **files)
    assert "[CLS] bus late" in capsys.readouterr().out


def test_the_warnings_describe_the_cleaned_rows(edited, capsys):
    edited("document = row.text\n", "document = row.text[:20]\n")
    assert "long_documents" not in capsys.readouterr().err
    edited("document = row.text\n", "document = 'the pool ' * 50\n", overwrite_output_dir=True)
    warnings = capsys.readouterr().err
    assert "64 of the train documents (100%) are cut to 40 tokens; the longest has 102. --max_source_length" in warnings
    assert "Rows of eval whose document is also in train: 4" in warnings


def test_rows_may_be_left_out_and_references_cleaned(edited):
    new = "replace(row, text=document, references=('closed',)) if int(row.id[-1]) % 2 else None"
    folder = edited("replace(row, text=document)", new)
    rows = read(folder / "predictions.jsonl")
    assert len(rows) == read(folder / "predict_results.json")["predict_samples"] == 4
    assert {tuple(row["references"]) for row in rows} == {("closed",)}


def test_a_metric_of_ones_own_is_saved_and_picks_the_best_model(edited):
    watching = {"metric_for_best_model": "size", "eval_strategy": "steps", "load_best_model_at_end": True}
    mine = "    metrics = [lambda rows: [{'size': len(row.source)} for row in rows], "
    folder = edited("    metrics = [", mine, **watching)
    sizes = {
        split: [len(x.text) for x in read_examples(ENGLISH / f"{split}.jsonl")] for split in ("test", "validation")
    }
    assert read(folder / "predict_results.json")["predict_size"] == pytest.approx(fmean(sizes["test"]))
    assert read(folder / "trainer_state.json")["best_metric"] == pytest.approx(fmean(sizes["validation"][:4]))


def test_the_rows_may_come_from_anywhere(edited):
    own = "dict.fromkeys(['train', 'predict'], [Example('mine', 'the pool is closed', ('closed',))])"
    no_files = dict.fromkeys(["train_file", "validation_file", "test_file"])
    folder = edited("job.read_splits()", own, do_train=True, do_predict=True, **no_files)
    assert [row["id"] for row in read(folder / "predictions.jsonl")] == ["mine"]
    assert "the pool is closed" in (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("preprocess", "message"),
    [
        (lambda row: None, "returned None for every row"),
        (lambda row: row.text, "must be an Example"),
        (lambda row: Example(row.id, row.text, "one reference"), "a tuple of references"),
    ],
)
def test_a_preprocess_that_gives_no_examples_is_explained(word_model, preprocess, message):
    from seqport import AutoTokenizer

    lengths = {"max_source_length": 9, "max_target_length": 9}
    with pytest.raises(UsageError, match=message):
        TokenizedDataset([Example(0, "a")], AutoTokenizer.from_pretrained(word_model), preprocess=preprocess, **lengths)


def test_the_settings_are_the_same_whatever_is_asked_for_first(flags):
    seen = []

    def main(job):
        seen.append((job.data_args.max_source_length, job.data_args.source_prefix))
        job.load_model()
        seen.append((job.data_args.max_source_length, job.data_args.source_prefix))

    launch(main, argv=flags(max_source_length=None, train_file="absent.csv"))  # loading a model reads no data
    assert seen == [(40, "")] * 2


def test_rows_of_token_ids_are_scored_and_recorded_by_their_labels(flags, tmp_path):
    from seqport import Rouge, Seq2SeqTrainer

    def main(job):
        rows = [job.tokenizer("the pool is closed", text_target="closed")]
        scoring = {"processing_class": job.tokenizer, "metrics": [Rouge()]}
        trainer = Seq2SeqTrainer(job.load_model(), job.training_args, **scoring)
        job.record(trainer, "predict", trainer.predict(rows, metric_key_prefix="predict"), rows)
        job.finish(trainer)

    launch(main, argv=flags(train_file=None))
    assert read(tmp_path / "run/predictions.jsonl")[0]["references"] == ["closed"]
    assert "predict_rouge1" in read(tmp_path / "run/predict_results.json")


def test_portable_kernels_give_the_same_losses(run, backend, tmp_path):
    short = {"backend": backend.name, "validation_file": None, "test_file": None, "max_steps": 2}
    usual = run(**short)
    run(**short, portable_kernels=True, output_dir=tmp_path / "portable")
    assert [read(x / "run_settings.json")["portable_kernels"] for x in (usual, tmp_path / "portable")] == [False, True]
    assert losses(tmp_path / "portable") == pytest.approx(losses(usual), abs=1e-4)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Set `max_steps`.", "Set --max_steps."),
        ("Pass `bf16=True` or `bf16=False`.", "Pass --bf16 or --bf16 false."),
        ("`optim='sgd'` is wrong, as is `revision`.", "--optim sgd is wrong, as is --model_revision."),
        ("Pass `eval_dataset`, or run `seqport merge`.", "Pass `eval_dataset`, or run `seqport merge`."),
    ],
)
def test_a_script_names_the_flag_where_the_library_names_the_argument(message, shown):
    assert with_flags(message, ["max_steps", "bf16", "optim", "model_revision"]) == shown
