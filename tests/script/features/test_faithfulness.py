"""Faithfulness in run.py, in the report, and in the commands."""

import csv
import json

import pytest

from seqport import Faithfulness, Summarizer, cli
from seqport.data import Example, read_examples
from seqport.metrics import paired_interval
from seqport.reports import compare_runs, write_comparison, write_report
from tests.reports.pages import Page
from tests.script.places import ENGLISH, read

PROMPT, ANSWERS = "{passage} the {sentence}", ["is", "on"]
ASKING = ["--faithfulness_prompt", PROMPT, "--faithfulness_answers", *ANSWERS]
HTML = "<script>alert(1)</script><img src=x>"


@pytest.fixture
def judge(word_model):
    return Faithfulness(word_model, backend="torch", prompt=PROMPT, answers=ANSWERS)


def test_a_run_scores_rows_without_references_and_keeps_its_most_faithful_model(run, word_model, judge, table):
    sources = [row.text for row in read_examples(ENGLISH / "test.jsonl")][:3]
    test_file = table("test.csv", ["text"], *([source] for source in sources))
    best = {"eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True, "source_prefix": "the pool: "}
    folder = run(
        *ASKING, faithfulness_model=word_model, metric_for_best_model="faithfulness", test_file=test_file, **best
    )

    rows, results = read(folder / "predictions.jsonl"), read(folder / "all_results.json")
    expected = judge.compute(predictions=[row["prediction"] for row in rows], sources=sources)
    assert [row["faithfulness"] for row in rows] == pytest.approx(expected["rows"], abs=1e-5)
    assert results["predict_faithfulness"] == pytest.approx(expected["faithfulness"], abs=1e-5)
    assert results["predict_faithfulness_signature"] == judge.signature()
    curve = [
        row["eval_faithfulness"]
        for row in read(folder / "trainer_state.json")["log_history"][:-1]
        if "eval_loss" in row
    ]
    assert results["eval_faithfulness"] == pytest.approx(max(curve))
    assert "Test set: against the sources Faithfulness" in Page((folder / "report.html").read_text("utf-8")).text


def test_a_judge_that_cannot_work_stops_the_run_before_it_trains(refusal, word_model, tmp_path):
    assert "not one token" in refusal("--faithfulness_answers", "is", "zzz", faithfulness_model=word_model)
    assert not list((tmp_path / "run").glob("checkpoint-*"))


def judged(identifier, text, *scores):
    spans = [[start, start + 4] for start in range(0, len(text), 5)]
    sentences = [
        {"text": text[slice(*span)], "span": span, "score": score, "doubtful": score < 0.5, "source_span": [5, 200]}
        for span, score in zip(spans, scores, strict=True)
    ]
    return {"id": identifier, "prediction": text, "faithfulness": min(scores), "sentences": sentences}


def run_folder(folder, rows, signature="judge:a"):
    folder.mkdir()
    (folder / "predictions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "predict_results.json").write_text(json.dumps({"predict_faithfulness_signature": signature}))
    return folder


def test_the_report_lists_the_least_supported_first_with_marks_and_passages_as_text(tmp_path):
    folder = run_folder(tmp_path / "run", [judged("good", "One.", 0.9), judged("bad", "<b>. 777.", 0.2, 0.8)])
    sources = [Example("good", "Skip plain"), Example("bad", f"Skip {HTML}")]
    markup = write_report(folder, {"predict": sources}).read_text("utf-8")
    text = Page(markup).text
    assert "With a doubtful sentence 50.0% With a number that the source lacks 50.0%" in text
    assert text.index("id bad Faithfulness 0.20 not in the source: 777") < text.index("id good Faithfulness 0.90")
    assert "<mark>&lt;b&gt;.</mark> 777." in markup
    assert f"Best passage {HTML}" in text
    assert not {"script", "img", "b"} & {tag for tag, _ in Page(markup).elements}


def test_every_report_has_the_checks_that_need_no_judge(tmp_path):
    rows = [{"id": 0, "prediction": "五人受伤"}, {"id": 1, "prediction": "a b c a b c a b c"}]
    sources = [Example(0, "四人受伤"), Example(1, "a b c a")]
    text = Page(write_report(run_folder(tmp_path / "run", rows), {"predict": sources}).read_text("utf-8")).text
    assert "With a number that the source lacks 50.0% New word pairs 16.7% Repeating themselves 50.0%" in text
    assert "id 0 not in the source: 五" in text


def test_compare_gives_the_paired_interval_only_for_one_judge(tmp_path):
    low, high = [n / 40 for n in range(12)], [n / 20 + 0.1 for n in range(12)]
    a, b, other = (
        run_folder(tmp_path / name, [judged(n, "One.", score) for n, score in enumerate(scores)], signature)
        for name, scores, signature in (("a", low, "judge:a"), ("b", high, "judge:a"), ("c", high, "judge:c"))
    )
    gap = paired_interval(low, high)
    text = " ".join(" ".join(compare_runs(a, b, other)).split())
    assert f"B 0.375 +0.238 {gap.low:+.3f} to {gap.high:+.3f} B is higher C 0.375 not judged as A was" in text
    assert (
        f"({gap.low:+.3f} to {gap.high:+.3f}): B is higher" in write_comparison([a, b], tmp_path / "c.html").read_text()
    )


def test_check_scores_the_predictions_of_any_table(word_model, judge, table, tmp_path, capsys):
    rows = [["x", "The pool is closed for 3 days.", "ignored", "Closed for 4 days.\x1b[2J"], ["y", HTML, "", ""]]
    path = table("rows.csv", ["id", "article", "summary", "prediction"], *rows)
    flags = ["--backend=torch", f"--faithfulness_model={word_model}", *ASKING, "--threshold=1"]
    cli.main(["check", str(path), *flags, f"--output={tmp_path}/out.jsonl", f"--html={tmp_path}/out.html"])

    expected = judge.compute(predictions=[rows[0][3], ""], sources=[rows[0][1], HTML])
    written, printed = read(tmp_path / "out.jsonl"), capsys.readouterr().out
    assert [row["faithfulness"] for row in written] == pytest.approx(expected["rows"])
    assert [(row["id"], row["missing_numbers"]) for row in written] == [("x", ["4", "2"]), ("y", [])]
    assert f"{expected['faithfulness']:.3f}" in printed
    assert "doubtful: Closed for 4 days." in printed
    assert "\x1b" not in printed
    assert HTML in Page((tmp_path / "out.html").read_text("utf-8")).text


def test_check_needs_no_model_for_the_plain_checks_and_names_a_missing_column(table, capsys):
    cli.main(["check", str(table("a.csv", ["text", "summary"], ["3 cats", "4 cats"])), "--faithfulness_model=none"])
    assert "not in the source: 4" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        cli.main(["check", str(table("b.csv", ["text", "other"], ["3 cats", "4 cats"]))])
    assert "--summary_column" in capsys.readouterr().err


def test_rerank_writes_the_best_supported_of_the_beams(word_model, judge, table, tmp_path):
    sources = [row.text for row in read_examples(ENGLISH / "test.jsonl")][:4]
    path = table("in.csv", ["text"], *([source] for source in sources))
    flags = ["--backend=torch", "--max_length=6", f"--faithfulness_model={word_model}", *ASKING, "--rerank=4"]
    cli.main(["summarize", str(word_model), str(path), *flags, f"--output={tmp_path}/out.csv"])

    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        written = list(csv.DictReader(file))
    summarizer = Summarizer(word_model, backend="torch", max_length=6, num_beams=4)
    assert [row["prediction"] for row in written] != summarizer(sources)
    for row, source, candidates in zip(written, sources, summarizer.candidates(sources, 4), strict=True):
        scores = judge.compute(predictions=[each.text for each in candidates], sources=[source] * 4)["rows"]
        assert row["prediction"] == candidates[scores.index(max(scores))].text
        assert float(row["faithfulness"]) == pytest.approx(max(scores), abs=1e-5)
