"""No text gets no summary, and a text that the model cannot read gets no summary and no score, whoever is asked."""

import csv
import io
import json
import runpy
import sys

import pytest

import seqport
from seqport import AutoTokenizer, Faithfulness, Rouge, Summarizer, UsageError, pipeline
from seqport.data import Example, TokenizedDataset
from tests import reference
from tests.invariants.project import ASKING, EVALUATING, RefusedError
from tests.reports.pages import Page
from tests.script.places import EXAMPLES, read

READABLE = ["The pool is closed.", "The bus is late again.", "The school is open."]
UNREADABLE = ["游泳池周五关闭。", "Автобус опаздывает.", "基于GPU的图像分割方法"]
MIXED = [READABLE[0], "", UNREADABLE[0], READABLE[1], " \n", READABLE[2]]
SKIPPED = [None, "no text", "unreadable", None, "no text", None]
JUDGED = ["--faithfulness_model=judge", *ASKING]
TEMPLATE = "the pool is closed and the bus is late: {text}"


def table(project, texts):
    rows = [{"id": f"r{n}", "text": text, "summary": "The pool is closed."} for n, text in enumerate(texts)]
    return project.write_rows("rows.jsonl", rows).name


def script(**flags):
    def way(project, texts):
        given = {"test_file": table(project, texts), "validation_file": None, "overwrite_output_dir": True}
        project.run(**given | flags)
        return [row["prediction"] for row in read(project.folder / "out/predictions.jsonl")]

    return way


def command(*flags):
    def way(project, texts):
        project.command("summarize", "base", table(project, texts), "--output=out.jsonl", *flags)
        return [row["prediction"] for row in read(project.folder / "out.jsonl")]

    return way


def piped(project, texts):
    content = (project.folder / table(project, texts)).read_bytes()
    project.monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    lines = project.command("summarize", "base", "--jsonl").splitlines()
    return [json.loads(line)["prediction"] for line in lines if line.startswith("{")]


def summarizer(**settings):
    return lambda project, texts: Summarizer("base", backend="torch", max_length=5, **settings)(texts)


def exported(project, texts):
    if not (project.folder / "small").exists():
        project.command("export", reference.with_even_heads(project.folder / "base"), "small", "--format=ctranslate2")
    return Summarizer("small", max_length=5)(texts)


def piping(project, texts):
    return [row["summary_text"] for row in pipeline("summarization", "base", backend="torch", max_length=5)(texts)]


def tokenized(texts, summary="The pool is closed."):
    examples = [Example(n, text, (summary,)) for n, text in enumerate(texts)]
    return TokenizedDataset(examples, AutoTokenizer.from_pretrained("base"), max_source_length=24, max_target_length=5)


def predicting(prepare):
    def way(project, texts):
        trainer = project.trainer(predict_with_generate=True, generation_max_length=5)
        return [row.text for row in trainer.predict(prepare(tokenized(texts))).rows]

    return way


def training(project, texts):
    trainer = project.trainer()
    trainer.train_dataset = tokenized(texts)
    trainer.train()


def example(name, *arguments):
    def way(project, texts):
        load_model, load_tokenizer = seqport.AutoModelForSeq2SeqLM.from_pretrained, AutoTokenizer.from_pretrained
        patch = project.monkeypatch.setattr
        patch(seqport.AutoModelForSeq2SeqLM, "from_pretrained", lambda *_, **__: load_model("base", backend="torch"))
        patch(AutoTokenizer, "from_pretrained", lambda *_: load_tokenizer("base"))
        project.write("rows.csv", "text,label\n" + "".join(f"{text},The pool is closed.\n" for text in texts))
        patch(sys, "argv", [name, *arguments])
        with project._as_a_process():
            runpy.run_path(str(EXAMPLES / name))

    return way


def training_script(path=EXAMPLES / "run.py", **flags):
    return lambda project, texts: project.run(script=path, train_file=table(project, texts), **flags)


def judge():
    return Faithfulness("judge", backend="torch", prompt="{passage} the {sentence}", answers=["is", "on"])


WRITERS = {
    "script": script(**EVALUATING),
    "script after training": script(),
    "script with a prefix and static shapes": script(**EVALUATING, source_prefix="the pool: ", static_shapes=True),
    "distillation": script(script=EXAMPLES.parent / "distillation" / "run.py"),
    "summarize": command(),
    "summarize with a template": command(f"--source_template={TEMPLATE}"),
    "summarize in parts": command("--long_documents=parts", "--window_length=8"),
    "summarize and rerank": command(*JUDGED, "--rerank=2"),
    "summarize a pipe": piped,
    "Summarizer": summarizer(),
    "Summarizer with a template": summarizer(source_template=TEMPLATE),
    "Summarizer of an export": exported,
    "pipeline": piping,
    "trainer": predicting(lambda rows: rows),
    "trainer with token ids": predicting(list),
}
OTHERS = {
    "training": training,
    "training script": training_script(),
    "dry run": training_script(dry_run=True),
    "charts": training_script(EXAMPLES.parent / "charts" / "run.py"),
    "minimal.py": example("minimal.py", "rows.csv", "rows.csv"),
    "pegasus_chinese.py": example("pegasus_chinese.py", "rows.csv"),
    "check": lambda project, texts: project.command("check", table(project, texts), *JUDGED, "--html=page.html"),
    "check of an export": lambda project, texts: project.command(
        "export", "base", "small", "--format=ctranslate2", "--check_file", table(project, texts)
    ),
    "Faithfulness": lambda project, texts: judge().compute(predictions=READABLE, sources=texts),
}
IN_A_PROGRAM = ("Summarizer", "pipeline", "trainer", "Faithfulness")


@pytest.mark.parametrize("name", WRITERS)
def test_only_a_text_that_the_model_can_read_gets_a_summary_and_each_row_keeps_its_place(project, name):
    project.sharpen()
    alone = iter(WRITERS[name](project, READABLE))
    expected = ["" if reason else next(alone) for reason in SKIPPED]
    assert sum(map(bool, expected)) == len(READABLE)
    assert WRITERS[name](project, MIXED) == expected


@pytest.mark.parametrize("name", WRITERS | OTHERS)
def test_texts_that_the_vocabulary_lacks_are_refused_with_the_cause(project, name):
    error = UsageError if name.startswith(IN_A_PROGRAM) or name == "training" else RefusedError
    with pytest.raises(error, match=r"cannot read 100% .* vocabulary lacks their letters"):
        (WRITERS | OTHERS)[name](project, UNREADABLE)
    assert not [*project.folder.rglob("checkpoint-*"), *project.folder.rglob("*.html")]


def test_the_server_gives_such_texts_no_summary_even_if_they_are_most(project):
    project.sharpen()
    alone = iter(summarizer()(project, READABLE))
    expected = ["" if reason else next(alone) for reason in SKIPPED] + [""] * 3
    assert project.served("base", "--backend=torch", "--max_length=5", texts=MIXED + UNREADABLE) == expected


def test_one_text_alone_gets_nothing_or_a_refusal(project):
    summarize, pipe = Summarizer("base", backend="torch"), pipeline("summarization", "base", backend="torch")
    assert (summarize(""), summarize("\u200b"), pipe("")) == ("", "", [{"summary_text": ""}])
    for way in (summarize, pipe):
        with pytest.raises(UsageError, match="cannot read"):
            way(UNREADABLE[0])


def test_a_run_counts_such_rows_and_scores_the_others_as_if_they_were_alone(project):
    def results(texts):
        given = {"test_file": table(project, texts), "validation_file": None, "overwrite_output_dir": True}
        project.run(*JUDGED, **EVALUATING | given)
        return read(project.folder / "out/predict_results.json")

    alone, mixed = results(READABLE), results(MIXED)
    for name in ("loss", "rouge1", "faithfulness", "gen_len", "hit_limit_share", "empty_predictions"):
        assert mixed[f"predict_{name}"] == pytest.approx(alone[f"predict_{name}"], abs=1e-5)
    assert mixed["predict_skipped_rows"] == 3
    rows = read(project.folder / "out/predictions.jsonl")
    assert [row.get("skipped") for row in rows] == SKIPPED
    assert [row["faithfulness"] is None for row in rows] == list(map(bool, SKIPPED))
    report = Page((project.folder / "out/report.html").read_text("utf-8")).text
    assert "2 rows with no text got no summary" in report
    assert "1 row that the model cannot read got no summary and no score" in report
    assert "Rows scored: 3." in project.command("compare", "out", "out", "--html=both.html")


def test_rouge_gives_such_rows_no_score(project):
    rows = [{"prediction": "a", "references": ["a"]}, {"prediction": "", "skipped": "unreadable", "references": ["a"]}]
    assert "100.00" in project.command("rouge", project.write_rows("predictions.jsonl", rows))
    assert Rouge()([seqport.metrics.Prediction(0, "", ("a",), skipped="unreadable")]) == [{}]


def test_a_table_keeps_the_cells_of_such_rows_and_the_command_counts_them(project):
    project.write("in.csv", f"id,text,note\na,{READABLE[0]},x\nb,,y\nc,{UNREADABLE[0]},z\nd,{READABLE[1]},w\n")
    printed = project.command("summarize", "base", "in.csv", "--output=out.csv", *JUDGED)
    with (project.folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[2:4] == [["b", "", "y", "", ""], ["c", UNREADABLE[0], "z", "", ""]]
    assert "cannot read 1 of 4 documents" in printed
    assert "no summary: 1 row" in printed
    assert "Of the summaries of 2 documents" in printed and "2 were cut off" in printed


def test_check_gives_one_unreadable_row_no_score_and_says_so_on_the_page(project):
    texts = [*READABLE, UNREADABLE[0]]
    printed = project.command("check", table(project, texts), *JUDGED, "--output=a.jsonl", "--html=a.html")
    assert [row["faithfulness"] is None for row in read(project.folder / "a.jsonl")] == [False, False, False, True]
    mean = judge().compute(predictions=["The pool is closed."] * 3, sources=READABLE)["faithfulness"]
    for text in (printed, Page((project.folder / "a.html").read_text("utf-8")).text):
        assert f"{mean:.3f}" in text
        assert "has not scored 1 row" in text
