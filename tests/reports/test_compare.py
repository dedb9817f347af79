import math
import re

import pytest

from seqport.cli import compare
from seqport.errors import UsageError
from seqport.wording import width_of
from tests.reports.pages import Page


@pytest.fixture
def compared(command):
    """What the command prints, with runs of spaces made single."""
    return lambda *words: " ".join(command(compare, *words).split())


def summaries(*texts, reference="a b"):
    return [{"id": n, "prediction": text, "references": [reference]} for n, text in enumerate(texts)]


def history(**losses):
    return {"log_history": [{"step": int(step[1:]), "loss": loss} for step, loss in losses.items()]}


def test_only_the_settings_that_differ_are_shown(make_run, compared):
    a = make_run("a", run_settings={"backend": "torch", "seed": 1, "output_dir": "a", "token": "s3cret"})
    b = make_run("b", run_settings={"backend": "paddle", "seed": 1, "output_dir": "b", "fp16": True})
    assert 'Settings that differ A B backend "torch" "paddle" fp16 - true Loss' in compared(a, b)


def test_the_loss_gap_covers_the_steps_in_common(make_run, compared):
    a = make_run("a", trainer_state=history(s1=3.0, s2=2.0, s3=9.0), eval_results={"eval_loss": 1.5})
    b = make_run("b", trainer_state=history(s1=3.1, s2=1.7), all_results={"eval_loss": 1.25})
    printed = compared(a, b)
    assert "largest gap 0.3 (step 2), mean gap 0.2; logged steps in common: 2" in printed
    assert "logged at different steps" in printed
    assert "eval_loss 1.500000 1.250000 -0.25" in printed


@pytest.mark.parametrize("lost", [math.nan, None])
def test_a_run_that_diverged_does_not_pass_for_equal(make_run, compared, lost):
    a = make_run("a", trainer_state=history(s1=3.0, s2=2.0))
    b = make_run("b", trainer_state=history(s1=3.0, s2=lost))
    assert "Training: not finite at step 2" in compared(a, b)


def test_summaries_are_paired_by_id(make_run, compared):
    a = make_run("a", predictions=summaries("a b", "a x", "x y", "a x"))
    b = make_run("b", predictions=summaries("a b", "a x", "x y", "a b")[::-1], eval_predictions=summaries("a"))
    printed = compared(a, b)
    assert "Identical summaries: 3 of 4. The first that differs has the id '3': A: 'a x' B: 'a b'" in printed
    assert "ROUGE-1 50.00 62.50 +12.50 +0.00 to +37.50 no clear difference" in printed
    assert "Validation set Only B has summaries." in printed


def test_a_steady_gain_is_called_one(make_run, compared):
    a = make_run("a", predictions=summaries(*["x y", "a x"] * 5))
    b = make_run("b", predictions=summaries(*["a x", "a b"] * 5))
    assert "ROUGE-1 25.00 75.00 +50.00 +50.00 to +50.00 B is higher" in compared(a, b)
    assert "-50.00 to -50.00 A is higher" in compared(b, a)


def test_one_row_settles_nothing(make_run, compared):
    a, b = make_run("a", predictions=summaries("x")), make_run("b", predictions=summaries("a b"))
    assert "+100.00 to +100.00 too few rows to tell" in compared(a, b)


def test_runs_without_references_still_count_identical_summaries(make_run, compared):
    run = make_run(predictions=[{"id": "x", "prediction": "一\u2028二"}])
    assert "Identical summaries: 1 of 1. No ROUGE" in compared(run, run)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (summaries("a", "b"), "has 1 rows but .* has 2"),
        ([{"id": "z", "prediction": "a"}], "has the id '0' and .* does not"),
        (summaries("a", reference="other"), "different references for the id '0'"),
    ],
)
def test_runs_on_different_rows_are_refused(make_run, compared, other, message):
    with pytest.raises(UsageError, match=message):
        compared(make_run("a", predictions=summaries("a")), make_run("b", predictions=other))


def test_a_folder_that_is_not_a_sound_run_is_refused(make_run, compared):
    run = make_run(predictions=summaries("a"))
    with pytest.raises(UsageError, match="is not a folder"):
        compared(run, run / "absent")
    with pytest.raises(UsageError, match="is not a run"):
        compared(run, make_run("model", config={"model_type": "t5"}))
    (run / "predictions.jsonl").write_text('{"id": 0, "prediction": "a"}\n{"id": 1, "pre', encoding="utf-8")
    with pytest.raises(UsageError, match=r"predictions\.jsonl, line 2 .* not valid JSON"):
        compared(run, run)


def test_several_runs_show_cut_off_shares_and_lengths_beside_rouge(make_run, compared):
    cut = [row | {"hit_limit": row["id"] < 4} for row in summaries(*["a x y z"] * 10)]
    runs = [
        make_run(name, predictions=rows) for name, rows in zip("abc", [summaries(*["a b"] * 10), cut, cut], strict=True)
    ]
    printed = compared(*runs)
    assert "A 100.00 100.00 100.00 100.00 0.0% 2.0 10 of 10 B 33.33 0.00 33.33 33.33 40.0% 4.0 0 of 10" in printed
    assert "C - A -66.67 -66.67 to -66.67 A is higher" in printed
    assert "Cut off 0.0% 40.0% +40.0% Words 2.0 4.0 +2.0" in compared(*runs[:2])


@pytest.mark.parametrize("count", [2, 3, 30])
def test_it_fits_a_hundred_columns(make_run, command, count):
    def run(n):
        settings = {"train_file": f"/a/long/way/{n}" * 20, "seed": n, "source_prefix": "请概括" * 30 * n}
        return make_run(
            f"{n}-{'run' * 40}", run_settings=settings, predictions=summaries("下雨了。" * 40 * n, "b " * 99)
        )

    lines = command(compare, *map(run, range(count))).splitlines()
    assert 90 < max(map(width_of, lines)) <= 100


def test_the_page_overlays_curves_and_shows_the_largest_gains_and_losses(make_run, compared, tmp_path):
    a = make_run("a", trainer_state=history(s1=3.0, s2=2.0), predictions=summaries("x", "a b", "a x", "a"))
    b = make_run("b", trainer_state=history(s1=3.0, s2=1.0), predictions=summaries("a b", "<img>", "a b", "a"))
    compared(a, b, "--html", tmp_path / "pages" / "both.html")
    page = Page((tmp_path / "pages" / "both.html").read_text("utf-8"))
    first, second = page.lines()
    assert first[0] == second[0]
    assert first[1][1] < second[1][1]
    gains, losses = page.text.split("largest gains")[1].split("largest losses")
    assert re.findall(r"id (\d) ROUGE-L (\S+)", gains) == [("0", "+100.0"), ("2", "+50.0")]
    assert "id 1 ROUGE-L -100.0 A a b B <img>" in losses
    with pytest.raises(UsageError, match="Name the runs before the flag"):
        compared(a, b, "--html", a)
