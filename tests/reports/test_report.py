import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqport.data import Example
from seqport.reports import write_report
from seqport.reports.page import line_chart
from tests.reports.pages import Page


def report(folder, **sources):
    return Page(write_report(folder, sources).read_text(encoding="utf-8"))


def row(identifier, prediction, *references, hit_limit=False):
    scored = {"references": references} if references else {}
    return {"id": identifier, "prediction": prediction, "hit_limit": hit_limit, **scored}


def test_scores_stand_beside_the_lead_baseline(make_run):
    rows = [row(0, "no reference"), row(1, "a b", "a b", hit_limit=True), row(2, "", "c d"), row(3, "e", "e")]
    texts = ["Skipped.", "A x. A b.", "X y. C d.", "Z. \nE."]
    sources = [Example(n, text) for n, text in enumerate(texts)]
    text = report(make_run(predictions=rows), predict=sources).text
    assert "Rows 4 With references 3 Hit the length limit 25.0% Empty summaries 1" in text
    assert "Model 66.67 33.33 66.67 66.67 Baseline: first sentence 16.67 0.00 16.67 16.67" in text
    assert "+50.00" in text
    assert "25.0% of the summaries were cut off" in text
    assert "tokens:unicode+zh-char|stem:porter" in text


def test_the_baseline_is_as_long_as_the_references_and_a_better_one_is_pointed_out(make_run):
    run = make_run(eval_predictions=[row(n, "下雪", "下雨。降温。") for n in range(10)])
    text = report(run, eval=[Example(n, "下雨。降温。刮风。") for n in range(10)]).text
    assert "基线：原文前 2 句 100.00" in text
    assert "验证集：直接截取原文开头，ROUGE-L 反而比模型高" in text


def test_chinese_is_counted_as_the_run_counted_it(make_run):
    run = make_run(predictions=[row(0, "上海天气", "海上天气")], run_settings={"rouge_chinese_tokens": "word"})
    page = report(run)
    assert "本模型 50.00" in page.text
    assert any(tag == "p" and attributes.get("lang") == "zh" for tag, attributes in page.elements)


def test_the_best_and_worst_examples_are_shown_with_their_documents(make_run):
    rows = [row(f"r{n}", " ".join("abcdefgh"[:n]), "a b c d e f g h") for n in (4, 8, 1, 6, 3, 7, 2, 5)]
    sources = [Example(each["id"], f"source-of-{each['id']}") for each in rows]
    best, worst = report(make_run(predictions=rows), predict=sources).text.split("worst summaries")
    assert [word[-1] for word in best.split() if word.startswith("source-of")] == ["8", "7", "6"]
    assert [word[-1] for word in worst.split() if word.startswith("source-of")] == ["1", "2", "3"]


def test_predictions_left_by_another_run_get_no_baseline(make_run, caplog):
    text = report(make_run(predictions=[row("old", "a", "a")]), predict=[Example("new", "A.")]).text
    assert "Baseline" not in text
    assert "are of other rows" in caplog.text


def test_users_text_stays_text_and_nothing_is_fetched(make_run):
    markup = '</p></style><script>x</script><img src="x.png"> &amp; <n>'
    run = make_run(
        "<b>",
        predictions=[row(markup, markup, markup)],
        run_settings={"model_name_or_path": markup, markup: 1, "token": "s3cret", "hub_token": "s3cret"},
    )
    page = report(run, predict=[Example(markup, markup)])
    assert page.text.count(markup) == 9  # It is also shown as a copy, with its id and its document.
    assert not {"script", "img", "link", "b", "n"} & {name for name, _ in page.elements}
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.elements)
    assert "s3cret" not in page.text


def test_curves_follow_the_log_and_a_diverged_run_says_so(make_run):
    losses = {1: 4.0, 2: 3.0, 3: math.nan, 4: None, 5: 2.0}
    history = [{"step": step, "loss": loss, "learning_rate": 1e-4} for step, loss in losses.items()]
    history += [{"step": step, "eval_loss": None, "eval_rouge1": 10.0 + step} for step in (0, 5)]
    page = report(make_run(trainer_state={"log_history": history}, train_results={"aborted_at_step": 5}))
    loss, rate, rouge = page.lines()
    (x1, y1), (x2, y2), (x5, y5) = loss
    assert (x5 - x1, y5 - y1) == pytest.approx((4 * (x2 - x1), 2 * (y2 - y1)), abs=0.3)
    assert y5 > y1  # Down the page.
    assert (len(rate), len(rouge)) == (5, 2)
    assert "ended early, at step 5" in page.text
    assert "not finite at 2 logged steps, first at step 3" in page.text


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"run_settings": {"backend": "paddle"}}, "paddle"),
        ({"predictions": [row(0, "only this")]}, "first summaries id 0 Model only this"),
        ({"eval_results": {"eval_loss": 1.5, "eval_samples": 9}}, "Rows 9 Loss 1.5000"),
        ({"all_results": {"eval_loss": None, "eval_rouge1": 12.5}}, "not finite ROUGE-1 Model 12.50"),
        ({"trainer_state": {"log_history": [{"step": 3, "train_loss": 1.0}]}}, "Lower --logging_steps"),
    ],
)
def test_any_one_file_makes_a_report(make_run, files, expected):
    assert expected in report(make_run(**files)).text


def test_a_lead_that_wins_inside_its_interval_brings_no_advice(make_run):
    rows = [row(n, "a b" if n % 2 else "x", "a b") for n in range(11)]
    text = report(make_run(predictions=rows), predict=[Example(n, "X." if n % 2 else "A b.") for n in range(11)]).text
    assert "Model 45.45 45.45 45.45 45.45 Baseline: first sentence 54.55" in text
    assert "copying the start" not in text


@pytest.mark.parametrize(("reference", "is_advised"), [("a b c d e", True), ("a b c", False), ("a", False)])
def test_a_higher_limit_is_advised_only_for_summaries_that_fall_short(make_run, reference, is_advised):
    text = report(make_run(predictions=[row(0, "a b c", reference, hit_limit=True)])).text
    assert f"Words a summary 3.0 Words a reference {len(reference.split())}.0" in text
    assert ("raise --generation_max_length" in text) == is_advised


def test_the_untuned_model_is_paired_on_the_rows_of_its_sample(make_run):
    rows = [row(n, "a b" if n < 10 else "x", "a b") for n in range(20)]
    sample = [row(n, "a x", "a b") | {"place": n} for n in range(10, 20)]
    text = report(make_run(predictions=rows, untuned_predictions=sample)).text
    assert "Untuned, on a sample of 10 rows 50.00 0.00 50.00 50.00 Model, on that sample 0.00" in text
    assert "the untuned model gets a higher ROUGE-L" in text
    other_rows = [row(n, "a b", "c") for n in range(20)]
    assert "Untuned" not in report(make_run("again", predictions=other_rows, untuned_predictions=sample)).text


@pytest.mark.parametrize(
    ("earlier", "expected"),
    [
        (99.0, "better at step 5: 99.00, against 50.00 at the end. --load_best_model_at_end"),
        (55.0, "better at step 5: 55.00, against 50.00 at the end. That lies inside"),
        (45.0, None),
    ],
)
def test_an_earlier_step_that_scored_better_is_named(make_run, earlier, expected):
    history = [{"step": 5, "eval_rougeL": earlier}, {"step": 10, "eval_rougeL": 50.0}]
    rows = [row(n, "a" if n % 2 else "x", "a") for n in range(20)]
    text = report(make_run(trainer_state={"log_history": history}, eval_predictions=rows)).text
    assert expected in text if expected else "better at step" not in text


def test_own_metrics_warnings_and_whole_documents_are_shown(make_run):
    document = " ".join(f"word{n}" for n in range(500))
    results, warnings = {"predict_meteor": 0.3125}, {"warnings": ["<b>91%</b> of the tokens are unknown."]}
    run = make_run(predictions=[row(0, "a", "a")], predict_results=results, run_warnings=warnings)
    text = report(run, predict=[Example(0, document)]).text
    assert all(part in text for part in ("meteor 0.3125", warnings["warnings"][0], document, "unfold all 3,889"))


@given(st.dictionaries(st.integers(0, 10**7), st.floats(width=32), max_size=8))
def test_every_finite_point_lands_inside_its_chart(curve):
    points = [point for line in Page(line_chart("Loss", {"loss": curve})).lines() for point in line]
    assert len(points) == sum(map(math.isfinite, curve.values()))
    assert all(0 <= x <= 320 and 0 <= y <= 210 for x, y in points)


def test_a_long_run_makes_a_small_chart():
    assert len(line_chart("Loss", {"loss": {step: 1 / step for step in range(1, 100_000)}})) < 10_000
