"""The pages in Chinese: when they are, and that the catalogue keeps up with the English."""

import ast
import re
import string
from pathlib import Path

import jinja2
import pytest
import yaml

from seqport import reports
from seqport.cli import check, compare
from seqport.data import Example
from seqport.metrics import Prediction
from seqport.metrics.base import NO_TEXT, UNREADABLE
from seqport.metrics.flaws import COPIES, CUT, EMPTY, LOOPS, wording
from seqport.reports import write_report
from seqport.reports.cited import cited_page
from seqport.reports.language import NOUN, catalogue, tr
from seqport.reports.page import render
from seqport.reports.runs import SPLIT_TITLES
from tests.reports.pages import Page
from tests.reports.test_report import row

FOLDER = Path(reports.__file__).parent
OF_PAGES = ("cited", "comparison", "glossary", "page", "replacing", "splits", "support", "teacher", "verdict")
FROM_ELSEWHERE = {wording(flaw, count) for flaw in (LOOPS, COPIES, EMPTY, CUT) for count in (1, 2)}
FROM_ELSEWHERE |= {*SPLIT_TITLES.values(), NO_TEXT, UNREADABLE, "Summaries"}
SOURCE, TITLE = "因锅炉需要更换，市游泳馆自周一起暂停开放。健身房照常营业。", "游泳馆暂停开放"


def english_words(text):
    return re.findall("[A-Za-z]{2,}", re.sub(r"ROUGE(-\w+)?|seqport|--\w+|\bMB\b|\bKL\b|NaN", "", text))


def strings_in(node):
    """Each string, and whether `tr` is given it as it stands. Docstrings and log messages are on no page."""
    if isinstance(node, ast.Expr) and re.match(r"""['"]|logger\.""", ast.unparse(node)):
        return
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value, False
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("tr", "say"):
        given = node.args[0]
        choices = (given.body, given.orelse) if isinstance(given, ast.IfExp) else (given,)
        yield from ((each.value, True) for each in choices if isinstance(each, ast.Constant))
    for child in ast.iter_child_nodes(node):
        if child is not getattr(node, "annotation", None):
            yield from strings_in(child)


def strings_of_the_code():
    for name in OF_PAGES:
        tree = ast.parse((FOLDER / f"{name}.py").read_text("utf-8"))
        if name == "comparison":  # The rest of it writes for a terminal.
            tree = next(node for node in tree.body if getattr(node, "name", "") == "Entry")
        yield from strings_in(tree)


def templates():
    """The server's form is no report. It is written before there is any text, and in English alone."""
    paths = (path for path in FOLDER.glob("templates/*.html") if path.name != "serve.html")
    return [jinja2.Environment().parse(path.read_text("utf-8")) for path in paths]


def strings_of_the_templates():
    for tree in templates():
        yield from ((x.value, False) for x in tree.find_all(jinja2.nodes.Const) if isinstance(x.value, str))
        for call in tree.find_all(jinja2.nodes.Call):
            if getattr(call.node, "name", "") == "tr":
                given = call.args[0]
                choices = (given.expr1, given.expr2) if isinstance(given, jinja2.nodes.CondExpr) else (given,)
                yield from ((each.value, True) for each in choices if isinstance(each, jinja2.nodes.Const))


def is_prose(text):
    """Keys and file names have no space and no capital."""
    return english_words(text) and (" " in text or text.istitle())


def test_every_string_has_a_translation_and_every_translation_a_string():
    strings = [*strings_of_the_code(), *strings_of_the_templates()]
    needed = {text for text, is_given in strings if is_given or is_prose(text)} | FROM_ELSEWHERE
    assert needed - catalogue().keys() == {" open"}  # That one is an attribute.
    assert not catalogue().keys() - {text for text, _ in strings} - FROM_ELSEWHERE


def test_no_template_has_english_outside_a_string():
    for tree in templates():
        markup = " ".join(node.data for node in tree.find_all(jinja2.nodes.TemplateData))
        assert not english_words(Page(markup).text)


def placeholders(text):
    fields = [(name, spec) for _, name, spec, _ in string.Formatter().parse(text) if name is not None]
    return {(name or str(place), "," if NOUN.fullmatch(spec) else spec) for place, (name, spec) in enumerate(fields)}


def test_translations_are_chinese_and_keep_their_placeholders_and_flags():
    assert len(yaml.compose((FOLDER / "zh.yaml").read_text("utf-8")).value) == len(catalogue())  # None comes twice.
    for english, chinese in catalogue().items():
        assert placeholders(chinese) == placeholders(english), english
        assert re.findall(r"--\w+", chinese) == re.findall(r"--\w+", english), english
        assert not english_words(re.sub("{.*?}", "", chinese)), english
        assert not any(NOUN.fullmatch(spec or "") for _, _, spec, _ in string.Formatter().parse(chinese)), english


def language_of(page):
    return dict(page.elements)["html"]["lang"]


@pytest.mark.parametrize(
    ("texts", "asked", "expected"),
    [
        ([SOURCE], "auto", "zh"),
        (["用 MindSpore 和 Paddle 微调摘要模型", SOURCE, "The pool closes."], "auto", "zh"),
        (["The pool in 北京 closes on Monday."], "auto", "en"),
        (["市民体育館は月曜日から休館します。"], "auto", "en"),
        (["서울 市 수영장은 월요일부터 문을 닫습니다."], "auto", "en"),
        ([SOURCE, "The pool closes.", "The gym stays open."], "auto", "en"),
        ([], "auto", "en"),
        ([SOURCE], "en", "en"),
        (["The pool closes."], "zh", "zh"),
    ],
)
def test_a_report_follows_its_data_unless_a_language_is_asked_for(make_run, texts, asked, expected):
    sources = {"train": [Example(n, text) for n, text in enumerate(texts)]}
    page = Page(write_report(make_run(train_results={"train_loss": 1}), sources, asked).read_text("utf-8"))
    assert language_of(page) == expected
    assert ("未核查事实" if expected == "zh" else "Facts were not checked") in page.text
    assert tr("Rows") == "Rows"


def full_run(make_run, name="甲", text=TITLE):
    sentence = {"text": text, "span": [0, 3], "score": 0.2, "doubtful": True, "source_span": [0, 9]}
    judged = {"faithfulness": 0.2, "sentences": [sentence]}
    rows = [row(n, text, TITLE) | judged for n in range(12)]
    rows += [
        row(12, "停停停停停停停停9", TITLE, hit_limit=True),
        row(13, "", TITLE),
        row(14, "") | {"skipped": NO_TEXT},
    ]
    sample = [row(n, "锅炉", TITLE) | {"place": n} for n in range(10)]
    history = [{"step": n, "loss": None if n == 2 else 1, "learning_rate": 0.1, "eval_rougeL": 9 / n} for n in (1, 2)]
    results = {"eval_loss": 1, "eval_teacher": "乙", "eval_model_written_labels": 5, "eval_corrected_labels": 2}
    return make_run(
        name,
        eval_predictions=rows,
        untuned_eval_predictions=sample,
        eval_teacher_predictions=sample,
        all_results=results | {"train_samples": 9, "train_runtime": 5, "aborted_at_step": 2},
        trainer_state={"log_history": history},
        run_settings={"max_words": 9, "sentences": 1},
    )


def without_code(markup):
    return Page(re.sub(r'<code>.*?</code>|<table class="(settings|runs)">.*?</table>', "", markup, flags=re.DOTALL))


def test_no_english_is_left_in_a_chinese_report(make_run):
    sources = {"eval": [Example(n, SOURCE) for n in range(15)]}
    page = without_code(write_report(full_run(make_run), sources).read_text("utf-8"))
    assert not english_words(page.text)
    assert "14 篇文档的摘要中，1 条内容重复，1 条内容为空，1 条被截断。" in page.text
    assert "长度上限为 1 句、9 字。" in page.text


@pytest.mark.parametrize("flags", [[], ["--report_language=en"]])
def test_compare_and_check_write_chinese_pages_and_print_english(make_run, command, tmp_path, flags):
    (tmp_path / "表.csv").write_text(f"text,summary\n{SOURCE},游泳馆停业99天\n", "utf-8")
    runs = [full_run(make_run), full_run(make_run, "乙", "锅炉")]
    for module, given in {compare: runs, check: [tmp_path / "表.csv", "--faithfulness_model=none"]}.items():
        path = tmp_path / f"{module.__name__}.html"
        assert "Rows" in command(module, *given, "--html", path, *flags)
        page = without_code(path.read_text("utf-8").replace(".csv", ""))
        assert language_of(page) == ("en" if flags else "zh")
        assert bool(english_words(page.text)) == bool(flags)


def test_the_cited_page_follows_its_summaries_and_a_bare_template_is_english():
    page = Page(cited_page("Summaries", [(Prediction(0, TITLE, citations=()), [Example(0, SOURCE)])]))
    assert language_of(page) == "zh"
    assert not english_words(page.text)
    assert language_of(Page(render("base.html", name="x"))) == "en"


def test_a_users_text_is_neither_markup_nor_a_placeholder(make_run):
    nasty = "<script>{0}{x}%s</script>"
    results = {"eval_teacher": nasty, "eval_model_written_labels": 1, f"eval_{nasty}": 1}
    rows = [row(nasty, TITLE + nasty, TITLE) | {"place": 0}]
    run = make_run(eval_predictions=rows, eval_teacher_predictions=rows, eval_results=results)
    page = Page(write_report(run, {}, "zh").read_text("utf-8"))
    assert "script" not in dict(page.elements)
    assert all(f"{lead}{nasty}" in page.text for lead in ("编号 ", "标签由模型 ", "教师模型 ", TITLE))
