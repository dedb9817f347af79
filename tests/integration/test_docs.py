"""Every run.py and seqport command in the docs, run in order on each page, with small stand-ins for its files.

The launchers' commands and `seqport doctor` belong to test_ranks.py and tests/backends.
"""

import csv
import gzip
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import openpyxl
import pytest
from PIL import Image

from seqport import cli
from seqport.faithfulness.judge import PRESETS, Question
from tests import reference
from tests.data import documents
from tests.models import decoders
from tests.script.places import ENGLISH, ROOT, read

MODELS = ("google-t5/t5-small", "allenai/led-base-16384", "my-pegasus", "tuned-teacher")
MODELS += ("google/flan-t5-base", "google/flan-t5-small")
MODELS += ("IDEA-CCNL/Randeng-Pegasus-238M-Summary-Chinese",)
CHAT_MODELS = {"HuggingFaceTB/SmolLM2-135M-Instruct": decoders.save_chat_model}
CHAT_MODELS[decoders.SMOLVLM] = decoders.save_seeing_model
FINISHED_RUNS = ("outputs/run", "outputs/torch", "outputs/mindspore")
TUNED = "tuned"  # for a page that does not train it first


def commands_in(page):
    blocks = re.findall(r"```(?:sh|bash)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    commands = (shlex.split(line, comments=True) for line in "".join(blocks).replace("\\\n", "").splitlines())
    ours = re.compile(r"cd examples|python \S*run\.py|seqport (?!doctor)")
    return [words for words in commands if ours.match(" ".join(words))]


def write_stand_ins(folder, word_model, finished_run):
    rows = read(ENGLISH / "test.jsonl")
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    (folder / "news").mkdir()
    for name in ("train.csv", "dev.csv", "test.csv", "news/part-1.csv.gz"):
        with (gzip.open if name.endswith(".gz") else open)(folder / name, "wt", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(table)
    for name in ("articles.txt", "predictions.txt", "references.txt", "first.txt", "second.txt"):
        (folder / name).write_text("".join(f"{row['summary']}\n" for row in rows), encoding="utf-8")
    (folder / "notes").mkdir()
    shutil.copy(folder / "articles.txt", folder / "notes")
    (folder / "reports").mkdir()
    for name, content in documents.one_of_each(rows[0]["text"], rows[1]["text"]).items():
        (folder / "reports" / name).write_bytes(content)
    Image.new("RGB", (40, 30), "white").save(folder / "slide.png")
    (folder / "slides.csv").write_text("picture,summary\nslide.png,It is blank.\n", encoding="utf-8")
    book = openpyxl.Workbook()
    for row in table:
        book.active.append(row)
    book.save(folder / "extra.xlsx")
    for data in ("scitldr", "csl"):
        (folder / data).mkdir()
        for split in ("train", "validation", "test"):
            shutil.copy(ENGLISH / "test.jsonl", folder / data / f"{split}.jsonl")
    as_deep_as_t5 = reference.build("bart", vocab_size=read(word_model / "config.json")["vocab_size"], decoder_layers=6)
    for name in MODELS:  # a folder of that name comes before the hub
        as_deep_as_t5.save_pretrained(shutil.copytree(word_model, folder / name))
    for name in FINISHED_RUNS:
        shutil.copytree(finished_run, folder / name)


@pytest.mark.parametrize(
    "page", [page for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")) if commands_in(page)], ids=lambda p: p.name
)
def test_the_commands_of_a_page_run(page, run, word_model, chat_server, tmp_path, monkeypatch):
    chat_server.answer = lambda prompt: "Yes."
    project, finished_run = tmp_path / "project", run(max_steps=1)
    shutil.copytree(ROOT / "examples", project / "examples")
    for folder in (project, project / "examples" / "summarization"):
        write_stand_ins(folder, word_model, finished_run)
    for name, save in CHAT_MODELS.items():
        if any(name in words for words in commands_in(page)):
            save(project / name)
    trained = (words[words.index("--output_dir") :][:2] for words in commands_in(page) if "--output_dir" in words)
    if not any(TUNED in words for words in trained):
        shutil.copytree(finished_run, project / TUNED)
    monkeypatch.chdir(project)
    monkeypatch.setitem(PRESETS, "flan-t5", Question("{passage} {sentence}", ("is", "on"), 20, 0.5))  # in its words

    for program, *words in commands_in(page):
        if program == "cd":
            monkeypatch.chdir(words[0])
        elif program == "seqport":
            cli.main([*words, "--backend=torch"] if words[0] in ("summarize", "merge", "check", "compare") else words)
        else:
            monkeypatch.setattr(sys, "argv", [*words, "--backend=torch", "--max_steps=1"])
            runpy.run_path(words[0], run_name="__main__")
            if "--output_dir" in words and "--dry_run" not in words:
                assert list(Path(words[words.index("--output_dir") + 1]).rglob("report.html"))


def test_links_between_pages_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
