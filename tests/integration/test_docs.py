"""Each page of the docs is followed from top to bottom, with small stand-ins for its models and files.

Its run.py, seqport, curl and cp commands are run, and so are its Python blocks. A block that begins with `# name.py` is
saved under that name instead. A diff is applied to the script that the page has copied. A server gets a free loopback
port, and runs until the page starts another.

The launchers' commands and `seqport doctor` belong to test_ranks.py and tests/backends.
"""

import csv
import gzip
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import openpyxl
import pytest
from PIL import Image

from seqport import cli
from seqport.adapters.kinds import KINDS
from seqport.data import read_examples
from seqport.faithfulness.judge import PRESETS, Question
from tests import reference
from tests.data import documents
from tests.models import decoders
from tests.script.places import ENGLISH, ROOT, SAMPLES, read
from tests.servers import Server
from tests.tokenization.folders import wordpiece_folder

PAGES = sorted((*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")))
MODELS = ("google-t5/t5-small", "allenai/led-base-16384", "tuned-teacher")
MODELS += ("facebook/bart-large-cnn", "google/flan-t5-base", "google/flan-t5-small")
CHINESE_MODELS = [f"{owner}/Randeng-Pegasus-238M-Summary-Chinese" for owner in ("IDEA-CCNL", "models")]
CHAT_MODELS = {"HuggingFaceTB/SmolLM2-135M-Instruct": decoders.save_chat_model}
CHAT_MODELS[decoders.SMOLVLM] = decoders.save_seeing_model
TUNED = "tuned"  # for a page that does not train it first
ON_THE_CPU = ("--backend=torch", "--device=cpu")  # Of two values for one flag, the last wins.


def blocks_in(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands_of(block):
    commands = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    ours = re.compile(r"cp |curl |export SEQPORT|python \S*run\.py|seqport (?!doctor)")
    return [words for words in commands if ours.match(" ".join(words))]


def commands_in(page):
    return [words for language, block in blocks_in(page) if language in ("sh", "bash") for words in commands_of(block)]


def has_steps(page):
    return commands_in(page) or any(language == "python" for language, _ in blocks_in(page))


def write_stand_ins(folder, word_model):
    rows = read(ENGLISH / "test.jsonl")
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    (folder / "news").mkdir()
    for name in ("train.csv", "dev.csv", "test.csv", "news/part-1.csv.gz"):
        with (gzip.open if name.endswith(".gz") else open)(folder / name, "wt", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(table)
    for name in ("train.jsonl", "validation.jsonl", "test.jsonl"):
        shutil.copy(ENGLISH / "test.jsonl", folder / name)
    (folder / "articles.txt").write_text("".join(f"{row['summary']}\n" for row in rows), encoding="utf-8")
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
    for name in (*MODELS, *CHINESE_MODELS):  # a folder of that name comes before the hub
        as_deep_as_t5.save_pretrained(shutil.copytree(word_model, folder / name))


def teach_the_stand_ins_chinese(folder):
    """For a page that copies the Chinese sample."""
    rows = read_examples(sorted((SAMPLES / "chinese").glob("*.csv")))
    characters = {character for row in rows for character in (row.text + row.references[0]).lower()}
    tokens = ["[PAD]", "[unused1]", "[unused2]", "[unused3]", "[UNK]", "[CLS]", "[SEP]", *sorted(characters)]
    model = reference.build("pegasus", vocab_size=len(tokens), max_position_embeddings=128)
    for name in CHINESE_MODELS:
        shutil.rmtree(folder / name)
        model.save_pretrained(wordpiece_folder(folder / name, "pegasus", tokens))
    (folder / "articles.txt").write_text("".join(f"{row.text}\n" for row in rows[:4]), encoding="utf-8")
    shutil.rmtree(folder / "reports")
    (folder / "reports").mkdir()
    (folder / "reports" / "通知.docx").write_bytes(documents.word(rows[0].text))
    (folder / "reports" / "新闻.html").write_text(documents.web_page(rows[1].text), encoding="utf-8")


class Reader:
    """Does what a page says, in the working folder."""

    def __init__(self, monkeypatch):
        self.monkeypatch = monkeypatch
        self.names = {}  # The Python blocks of a page build on one another.
        self.copied_script = None
        self.server = None
        self.serving = ExitStack()

    def follow(self, language, block):
        block = block.replace("localhost:8000", f"127.0.0.1:{self.server.port}") if self.server else block
        if language in ("sh", "bash"):
            for words in commands_of(block):
                self.run_command(*words)
        elif language == "python":
            self.run_python(block)
        elif language == "diff" and self.copied_script:
            self.apply(block)

    def run_command(self, program, *words):
        if program == "cp":
            self.copy(*words)
        elif program == "export":
            self.monkeypatch.setenv(*words[0].split("=", 1))
        elif program == "curl":
            subprocess.run([program, "--fail-with-body", "--silent", "--noproxy", "*", *words], check=True)
        elif program == "seqport":
            self.run_seqport(*words)
        else:
            self.monkeypatch.setattr(sys, "argv", [*words, *ON_THE_CPU, "--max_steps=1"])
            runpy.run_path(words[0], run_name="__main__")
            if "--output_dir" in words and "--dry_run" not in words:
                assert list(Path(words[words.index("--output_dir") + 1]).rglob("report.html"))

    def run_seqport(self, command, *words):
        flags = {"merge": ON_THE_CPU[:1]} | dict.fromkeys(("summarize", "serve", "check", "compare"), ON_THE_CPU)
        is_exported = Path(words[0], "model.bin").exists()
        words = [*words, *([] if is_exported else flags.get(command, ()))]
        if command == "serve":
            self.serving.close()
            self.server = self.serving.enter_context(Server(Path("server.log"), *words, "--host=127.0.0.1"))
            return
        if "ctranslate2" in words:
            reference.with_even_heads(Path(words[0]))
        cli.main([command, *words])

    def copy(self, pattern, target):
        copies = [Path(shutil.copy(source, target)) for source in ROOT.glob(pattern)]
        assert copies, f"There is no {pattern}."
        if copies[0].suffix == ".py":
            self.copied_script = copies[0]

    def run_python(self, block):
        if named := re.match(r"# (\w+\.py)\n", block):
            Path(named[1]).write_text(block, encoding="utf-8")
        else:
            exec(re.sub(r'backend="\w+"', 'backend="torch"', block), self.names)

    def apply(self, diff):
        lines = diff.splitlines(keepends=True)
        before, after = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        script = self.copied_script.read_text(encoding="utf-8")
        assert script.count(before) == 1, f"The script does not have these lines once:\n{before}"
        self.copied_script.write_text(script.replace(before, after), encoding="utf-8")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder. What a page imports from it, or registers, is forgotten afterwards."""
    folder = tmp_path / "project"
    shutil.copytree(ROOT / "examples", folder / "examples")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with mock.patch.dict(KINDS):
        yield folder
    for path in folder.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize("page", [page for page in PAGES if has_steps(page)], ids=lambda page: page.name)
def test_the_steps_of_a_page_run(page, project, run, word_model, chat_server, monkeypatch):
    chat_server.answer = lambda prompt: "Yes."
    text = page.read_text(encoding="utf-8")
    finished_run = run(max_steps=1, validation_file=ENGLISH / "test.jsonl", max_eval_samples=None)
    write_stand_ins(project, word_model)
    if "cp src/seqport/data/samples/chinese" in text:
        teach_the_stand_ins_chinese(project)
    for name, save in CHAT_MODELS.items():
        if name in text:
            save(project / name)
    trained = (words[words.index("--output_dir") :][:2] for words in commands_in(page) if "--output_dir" in words)
    if not any(TUNED in words for words in trained):
        shutil.copytree(finished_run, project / TUNED)
    monkeypatch.setitem(PRESETS, "flan-t5", Question("{passage} {sentence}", ("is", "on"), 20, 0.5))  # in its words

    reader = Reader(monkeypatch)
    with reader.serving:
        for language, block in blocks_in(page):
            reader.follow(language, block)


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
                assert anchor in anchors, f"{page.name} links to {target}#{anchor}"
