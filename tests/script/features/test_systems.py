"""Comparing and checking summaries from anywhere."""

import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from seqport import cli
from seqport.metrics import Interval
from seqport.reports.replacing import conclusion
from tests.chat_server import KEY, by_words
from tests.invariants.project import files_in
from tests.reports.pages import Page
from tests.script.places import ENGLISH, read

ROWS = [
    (f"t{n}", f"Pump p{n} leaks <b>oil</b>. A fitter comes on day d{n}.", f"Pump p{n} leaks oil.") for n in range(12)
]
REMOTE = "--faithfulness_model=openai:big"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch, table):
    monkeypatch.chdir(tmp_path)
    table("data.csv", ["id", "text", "summary"], *ROWS)
    table("good.csv", ["id", "llm_summary", "summary"], *((n, summary, summary) for n, _, summary in ROWS[::-1]))
    (tmp_path / "empty_talk.txt").write_text("A fitter comes.\n" * 12 + "\n")
    (tmp_path / "false.jsonl").write_text("".join(json.dumps({"summary": f"{x} It burns."}) + "\n" for *_, x in ROWS))

    def printed(*words, status=None):
        capsys.readouterr()
        try:
            cli.main(list(map(str, words)))
            assert status is None
        except SystemExit as stop:
            assert stop.code == status
        return " ".join(capsys.readouterr()[bool(status)].split())

    return printed


def test_files_are_matched_by_id_or_order_and_the_verdict_sees_falsehood_and_emptiness(command, chat_server, tmp_path):
    systems = ["good.csv", "empty_talk.txt", "false.jsonl", "data.csv"]
    columns = ["--prediction_column", "llm_summary", "text", "summary", "summary"]
    printed = command("compare", *systems, "--data=data.csv", REMOTE, "--html=page.html", *columns)
    assert "A 1.000 B 1.000 +0.000 +0.000 to +0.000 no clear difference C 0.000 -1.000" in printed
    assert printed.partition("Verdict ")[2].startswith(
        "B is worse than A: it covers less and has a lower ROUGE-L. "
        "C is worse than A: it is less faithful and has a lower ROUGE-L. D is as good as A"
    )
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert "id t11 A · faithfulness 1.00 · coverage 1.00 Pump p11 leaks oil. B ·" in page.text
    assert ROWS[0][1] in page.text and "b" not in {tag for tag, _ in page.elements}


def test_without_references_or_documents_it_compares_what_it_can(command, chat_server, table):
    table("texts.csv", ["text"], *([text] for _, text, _ in ROWS))
    printed = command("compare", "empty_talk.txt", "false.jsonl", "--data=texts.csv", REMOTE)
    assert "No ROUGE" in printed and "Coverage" in printed and "is less faithful" in printed
    printed = command("compare", "false.jsonl", "good.csv", "--prediction_column", "summary", "llm_summary")
    assert "ROUGE-1" in printed and "Facts were not checked" in printed


def test_a_mismatch_is_refused_and_named(command, table):
    table("short.csv", ["prediction"], ["Rain."])
    table("other.csv", ["id", "prediction"], *((f"x{n}", "Rain.") for n in range(12)))
    table("moved.csv", ["prediction", "summary"], *(("Rain.", summary) for *_, summary in ROWS[::-1]))
    for name, message in {
        "short.csv": "data.csv has 12 rows but short.csv has 1",
        "other.csv": "data.csv has the id 't0' and other.csv does not",
        "moved.csv": "different references, first for the id 't0'",
        "good.csv": "'summary', 'llm_summary', any of which may hold the summaries. Name one with --prediction_column",
    }.items():
        assert message in command("compare", "false.jsonl", name, "--data=data.csv", status=2)


@pytest.mark.parametrize(("ours", "theirs"), [("ticket_id", "ticket_id"), ("id", "note")])
def test_files_with_ids_are_never_matched_by_order(command, table, ours, theirs):
    table("texts.csv", [theirs, "text", "summary"], *ROWS)
    for name, way in {"a.csv": 1, "b.csv": -1}.items():
        table(name, [ours, "prediction"], *((n, summary) for n, _, summary in ROWS[::way]))
    assert "Identical summaries: 12 of 12" in command(
        "compare", "a.csv", "b.csv", "--data=texts.csv", "--faithfulness_model=none"
    )


def test_a_system_that_skips_rows_or_is_not_judged_is_not_called_as_good(command, chat_server, table):
    table("some.csv", ["prediction", "skipped"], *((row[2], "") for row in ROWS[:10]), *[("", "no answer")] * 2)
    given = ("--data=data.csv", REMOTE, "--prediction_column", "summary", "prediction")
    assert "Verdict B has no summary for 2 of 12 rows, so it is not shown" in command(
        "compare", "data.csv", "some.csv", *given
    )
    chat_server.answer = lambda prompt: "Perhaps." if "burns" in prompt else by_words(prompt)
    assert "Verdict The judge has not scored 12 rows" in command("compare", "data.csv", "false.jsonl", *given[:2])


def test_a_run_is_not_set_beside_documents_that_it_never_had(command, run, table):
    folder = run(test_file=table("texts.csv", ["text"], *([text] for _, text, _ in ROWS)), validation_file=None)
    table("other.csv", ["text"], *[["The library opens."]] * 12)
    assert "has summarized other documents" in command("check", folder, "--data=other.csv", status=2)


def test_check_never_scores_the_references_by_accident(command, table):
    table("llm.csv", ["text", "summary", "llm_summary", "summary_length"], ["3 cats", "3 cats", "4 cats", 2])
    assert "Name one with --summary_column" in command("check", "llm.csv", status=2)
    table("named.csv", ["id", "text", "reference", "result"], [1, "3 cats", "3 cats", "4 cats"])
    assert "has 'reference', 'result', any" in command("check", "named.csv", status=2)
    checked = ("check", "llm.csv", "--faithfulness_model=none")
    assert "not in the source: 4" in command(*checked, "--summary_column=llm_summary")


def test_a_run_is_checked_and_compared_against_the_documents_that_it_had(command, chat_server, run, tmp_path):
    folder = run(test_file="data.csv")
    assert (folder / "predict_sources.jsonl").stat().st_mode & 0o077 == 0
    assert "B is worse than A" in command(
        "compare", "false.jsonl", folder, "--data=data.csv", "--faithfulness_model=none"
    )
    (tmp_path / "data.csv").unlink()
    for given, texts in {
        folder: [text for _, text, _ in ROWS],
        folder / "eval_predictions.jsonl": [row["text"] for row in read(ENGLISH / "validation.jsonl")[:4]],
    }.items():
        command("check", given, REMOTE, "--output=checked.csv")
        assert all(text.replace('"', '""') in (tmp_path / "checked.csv").read_text("utf-8") for text in texts)
    assert "Faithfulness" in command("compare", folder, folder, REMOTE)
    (folder / "predict_sources.jsonl").unlink()
    assert "Name their file with --data" in command("check", folder, status=2)


def test_after_a_kill_no_answer_is_paid_for_again_and_the_key_is_nowhere(command, chat_server, tmp_path):
    words = ["check", "data.csv", REMOTE, "--output=out.jsonl", "--html=out.html"]
    answered, killed, turn = [], threading.Event(), threading.Lock()

    def answer(prompt):
        with turn:
            if is_in_time := len(answered) < 4:
                answered.append(prompt)
            elif len(chat_server.requests) == 12 and not killed.is_set():  # Each answer has made room for a request.
                process.send_signal(signal.SIGKILL)
                killed.set()
        return by_words(prompt) if is_in_time or killed.wait(60) else None

    chat_server.answer = answer
    process = subprocess.Popen([sys.executable, "-m", "seqport.cli", *words])
    assert process.wait(90) == -signal.SIGKILL
    chat_server.requests.clear()
    chat_server.answer = by_words
    assert KEY not in command(*words)
    assert len(chat_server.prompts) == 8 and not set(answered) & set(chat_server.prompts)
    kept = files_in(tmp_path) | files_in(os.environ["HF_ASSETS_CACHE"])
    assert not [name for name, content in kept.items() if KEY.encode() in content]


@pytest.mark.parametrize(
    ("faithfulness", "coverage", "rows", "expected"),
    [
        ((0, -0.02, 0.02), (0, -0.03, 0.03), 200, "B is as good as A"),
        (
            (0, -0.2, 0.2),
            (0, -0.03, 0.03),
            20,
            "do not show that B is as good as A: it may be 0.20 lower in faithfulness",
        ),
        ((0.2, 0.1, 0.3), (0, -0.03, 0.03), 200, "B is better than A: it is more faithful"),
        ((0.2, 0.1, 0.3), (-0.3, -0.4, -0.2), 200, "B does not replace A: it covers less"),
        ((-0.2, -0.3, -0.1), (0.2, 0.1, 0.3), 200, "B covers more, but is less faithful"),
        ((-0.02, -0.03, -0.01), (0, -0.03, 0.03), 2000, "B is slightly worse than A"),
        ((0, 0, 0), (0, 0, 0), 9, "9 rows cannot tell"),
    ],
)
def test_the_verdict(faithfulness, coverage, rows, expected):
    [line] = conclusion(
        "B", "A", {"faithfulness": (Interval(*faithfulness), rows), "coverage": (Interval(*coverage), rows)}
    )
    assert expected in line
