"""Files that are one document each."""

import gzip
import importlib.util
import io
import json
import shutil
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from docx.oxml import parse_xml

from seqport import UsageError, cli
from seqport.data import limits, read_examples
from seqport.data.formats import prose
from tests.data import documents
from tests.data.documents import SCAN, STAMPED, drawn, mail, subtitles, typeset, web_page, word

FIRST, SECOND = "The pump in hall two leaks.", "A fitter comes on Monday."
FILES = documents.one_of_each(FIRST, SECOND)
LONG = "The council closed the old bridge after its engineers had found cracks in the deck, and buses now go round. "
CHINESE = "市政府昨天宣布，旧桥因桥面出现裂缝将封闭六周，期间公交车全部绕行，居民可以使用新建的人行便桥过河。" * 3
W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


@pytest.fixture
def read(tmp_path):
    def document(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        [example] = read_examples(tmp_path / name, **options)
        return example

    return document


@pytest.mark.parametrize("name", FILES)
def test_each_file_is_one_example_named_by_its_path(read, tmp_path, name):
    example = read(name, FILES[name])
    assert (example.id, " ".join(example.text.split())) == (str(tmp_path / name), f"{FIRST} {SECOND}")
    place = {"a.pdf": {"page": 2}} | {timed: {"time": 10} for timed in ("a.vtt", "a.srt", "a.json")}
    assert example.file.place_of(example.text.index(SECOND)) == place.get(name, {})
    assert read(f"{name.upper()}.gz", gzip.compress(FILES[name])).text == example.text
    if name != "a.json":
        assert read("download", FILES[name]).text == example.text
    with pytest.raises(UsageError, match="has only documents, and this needs summaries"):
        read(name, FILES[name], need_summaries=True)


@pytest.mark.parametrize("name", ["a.html", "a.vtt", "a.srt", "a.json"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_a_text_format_reads_alike_as_windows_saves_it(read, name, encoding):
    text = documents.one_of_each("The pump.", "Soon.")[name].decode().replace("The pump.", CHINESE)
    assert read(name, text.replace("\n", "\r\n").encode(encoding)).text == read(name, text).text
    assert CHINESE in read(name, text).text


def test_a_pdfs_lines_become_paragraphs_again(read):
    assert (
        read("a.pdf", typeset(["Bridges", LONG * 3, "Next steps"])).text == f"Bridges\n{(LONG * 3).strip()}\nNext steps"
    )
    assert read("b.pdf", typeset([CHINESE], font="STSong-Light")).text == CHINESE


def test_a_sentence_runs_on_past_a_hyphen_and_a_pages_number(read):
    example = read("a.pdf", drawn(["The engin-", "eers found cracks", "Page 1 of 2"], ["in the deck.", "7", "2"]))
    assert example.text == "The engineers found cracks in the deck.\n7"
    assert read("b.pdf", drawn([LONG * 3])).text == (LONG * 3).strip()  # It runs past the page's edge.


def test_a_words_own_hyphen_stays_at_a_lines_end(read):
    lines = ["Jean-", "Paul did re-", "sign a state-of-the-", "art plan in", "London, to re-sign it."]
    assert read("a.pdf", drawn(lines)).text == "Jean-Paul did re-sign a state-of-the-art plan in London, to re-sign it."


def test_word_keeps_what_changes_a_quantity_and_shows_no_hidden_text(read):
    def edit(document):
        paragraph = document.paragraphs[0]
        paragraph.add_run("6").font.superscript = True
        paragraph.add_run("draft").font.hidden = True
        paragraph._p.append(parse_xml(f'<w:r {W}><w:sym w:font="Symbol" w:char="F06D"/><w:t>g, x</w:t></w:r>'))
        math = 'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
        paragraph._p.append(parse_xml(f"<m:oMath {math}><m:den><m:r><m:t>2</m:t></m:r></m:den></m:oMath>"))

    assert read("a.docx", word("10", edit=edit)).text == "10⁶µg, x/2"


def test_no_speaker_gets_anothers_words_and_no_answer_passes_for_a_repeat(read):
    cues = [
        "Ann Lee: Yes.",
        "Smith, John (he/him): No.",
        "Ann Lee: We",
        "We're late.",
        "jdoe: 不",
        "不过可以",
        "Ann Lee: Good.",
    ]
    expected = "Ann Lee: Yes.\nSmith, John (he/him): No.\nAnn Lee: We We're late. jdoe: 不不过可以\nAnn Lee: Good."
    assert read("a.vtt", subtitles(*cues)).text == expected


def test_badly_nested_markup_and_forwarded_or_doubled_mail_are_read_to_the_end(read):
    assert (
        "Line 399" in read("a.html", "<html><body>" + "".join(f"<div><p>Line {n} {LONG}</p>" for n in range(400))).text
    )
    html = f"<html><body><p>{LONG}</p></body></html><p>The end.</p>"
    assert read("a.eml", mail("Hi", "Use HTML.", html)).text.endswith("round.\nThe end.")
    forwarded = b"Subject: =?utf-8?q?R=C3=A9union?=\n budget\nContent-Type: message/rfc822\n\nSubject: Old\n\nIt leaks."
    assert read("b.eml", forwarded).text == "Réunion budget\nIt leaks."


def test_radicals_and_ligatures_become_the_letters_that_they_show():
    assert "⻓江⼤桥在⻄⾯，ﬁnal".translate(prose._PLAIN_LETTERS) == "长江大桥在西面，final"


def test_a_pdf_that_anyone_may_open_is_read_and_its_scanned_pages_are_counted(read, caplog):
    assert read("a.pdf", drawn([FIRST], SCAN, [], passwords=("", "owner"))).text == FIRST
    assert "1 page with only pictures" in caplog.text


def test_threads_may_read_pdfs_at_once(read):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda n: read(f"{n}.pdf", FILES["a.pdf"]).text, range(16)))) == 1


def test_words_tables_boxes_and_tracked_changes_come_once_and_in_order(read):
    def edit(document):
        table = document.add_table(2, 3)
        table.cell(0, 0).merge(table.cell(0, 1)).text = "Both"
        for cell, text in zip([table.cell(0, 2), *table.rows[1].cells], ["Cost", "Pump", "", "40\nnet"], strict=True):
            cell.text = text
        box = "<w:txbxContent><w:p><w:r><w:t>Boxed.</w:t></w:r></w:p></w:txbxContent>"
        for markup in (
            f'<w:ins {W}><w:r><w:t xml:space="preserve"> new</w:t></w:r></w:ins>',
            f"<w:del {W}><w:r><w:delText>old</w:delText></w:r></w:del>",
            f'<w:r {W} xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"><mc:AlternateContent>'
            f"<mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback></mc:AlternateContent></w:r>",
        ):
            (document.paragraphs[1:] or [document.add_paragraph("After,")])[0]._p.append(parse_xml(markup))

    lines = ["Before.", "Both | Cost", "Pump |  | 40 net", "After, new", "Boxed."]
    assert read("a.docx", word("Before.", edit=edit)).text.splitlines() == lines


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
@pytest.mark.parametrize("ending", ["docx", "pdf", "doc"])
def test_what_a_word_processor_saves(tmp_path, ending):
    (tmp_path / "first.docx").write_bytes(word(LONG * 3, CHINESE))
    saving = ["soffice", f"-env:UserInstallation=file://{tmp_path}/profile", "--headless", "--convert-to", ending]
    subprocess.run([*saving, "--outdir", "saved", "first.docx"], cwd=tmp_path, check=True)
    if ending == "doc":
        with pytest.raises(UsageError, match="old Word file"):
            read_examples(tmp_path / "saved")
    else:
        assert read_examples(tmp_path / "saved")[0].text.splitlines() == [(LONG * 3).strip(), CHINESE]


@pytest.mark.parametrize("paragraphs", [["Short &amp; &lt;b&gt;sweet."], [f"{n}. {LONG}".strip() for n in range(6)]])
def test_a_web_page_is_its_article_once(read, paragraphs):
    expected = "\n".join(paragraphs).replace("&amp; &lt;b&gt;", "& <b>")
    assert read("a.html", web_page(*paragraphs)).text == expected


def test_speakers_stay_and_a_sentence_runs_over_cues(read):
    cues = [
        "<v Chair>It failed <i>twice</i>",
        "<v Chair>last week &amp; today.",
        "<v A>No.</v> <v B>No.</v>",
        "<v B>Not me.",
    ]
    assert read("a.vtt", subtitles(*cues)).text == "Chair: It failed twice last week & today.\nA: No.\nB: No. Not me."
    cues = ["CHAIR: It failed", "{\\an8}twice: 1 < 2.", "- Why?\n- Rust.", "主持人：散会"]
    assert (
        read("a.srt", subtitles(*cues, kind="srt")).text == "CHAIR: It failed twice: 1 < 2.\nWhy?\nRust.\n主持人: 散会"
    )


def test_rolling_captions_are_read_once_and_what_is_said_again_stays(read):
    cues = [" \nthe<00:00:01.000><c> pump</c>", "the pump\n ", "the pump\nleaks in", "leaks in hall", "hallways too"]
    again = "\n00:05:00.000 --> 00:05:01.000\nhallways too\n"
    assert read("a.vtt", subtitles(*cues) + again).text == "the pump leaks in hall hallways too hallways too"


@pytest.mark.parametrize(
    "content",
    [
        [
            {"start": 61, "end": 62, "speaker": "A", "text": "Hello"},
            {"start": 63, "end": 64, "speaker": "A", "text": "all."},
        ],
        [{"text": "A: Hello all.", "start": 61.0, "duration": 2}],
        {
            "title": "Call",
            "segments": [{"start": 0, "end": 1, "text": None}, {"start": 61, "end": 62, "text": "A: Hello all."}],
        },
        {"text": "x", "chunks": [{"timestamp": [61.0, None], "text": " A: Hello all."}]},
        {"transcription": [{"timestamps": {"from": "00:01:01,000", "to": "00:01:02,000"}, "text": "A: Hello all."}]},
    ],
)
def test_transcription_tools(read, content):
    example = read("a.json", json.dumps(content))
    assert (example.text, example.file.place_of(0)) == ("A: Hello all.", {"time": 61})


def test_a_table_with_times_stays_a_table(tmp_path):
    for more in ({"start": 0, "end": 9, "summary": "Leak."}, {"start": "2031-05-03", "end": "2031-05-04"}):
        (tmp_path / "a.json").write_text(json.dumps([{"text": FIRST, **more}] * 2))
        assert len(read_examples(tmp_path / "a.json", need_summaries=False)) == 2


def test_a_mail_is_its_subject_and_one_decoded_body(read):
    wrapped = "Hello,\n\nthe order that we placed with your shop on the fifth of\nOctober is late.\n\n> It has left.\n"
    lines = ["Café order", "Hello,", "the order that we placed with your shop on the fifth of October is late."]
    assert read("a.eml", mail("Café order", wrapped, cte="quoted-printable")).text.splitlines() == [
        *lines,
        "> It has left.",
    ]
    html = "<style>p {}</style><div>One\nline.</div><div>Two.<img src='http://localhost:9/a.png'></div>"
    assert read("b.eml", mail("Order", " ", html)).text == "Order\nOne line.\nTwo."


def test_a_mail_that_is_labelled_gb2312_may_hold_gbk(read):
    head = b"Subject: =?gb2312?B?1uzpRrv5?=\r\nContent-Type: text/plain; charset=gb2312\r\n\r\n"
    assert read("a.eml", head + "镕铸车间停工。".encode("gbk")).text == "朱镕基\n镕铸车间停工。"


OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)
BROKEN = {
    "locked.pdf": (drawn([FIRST], passwords=("secret",)), "protected by a password"),
    "scan.pdf": (drawn(SCAN, SCAN), "is a scan"),
    "blank.pdf": (drawn([]), "has no text"),
    "half.pdf": (FILES["a.pdf"][:300], "is damaged"),
    "empty.pdf": (b"", "is empty"),
    "half.docx": (FILES["a.docx"][:3000], "is damaged"),
    "locked.docx": (OLD_OFFICE, "password-protected"),
    "old.doc": (OLD_OFFICE, "old Word file"),
    "note.rtf": (b"{\\rtf1 Rain.}", "Save it as .docx"),
    "prose.srt": (b"No times here.", "is damaged"),
    "times.vtt": (b"WEBVTT\n\n1 --> 2\nRain.", "1 cue without sound times"),
    "half.json": (FILES["a.json"][:120], "not valid JSON"),
    "stamp.pdf": (drawn(STAMPED), "is a scan"),
    "prose.eml": (b"No headers here.", "is no e-mail"),
    "script.html": (b"<html><body><script>draw()</script></body></html>", "has no text"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_file_that_cannot_be_read_is_named_with_the_cause_and_spoils_no_other(read, tmp_path, name):
    content, cause = BROKEN[name]
    with pytest.raises(UsageError, match=f"{name}.*{cause}"):
        read(name, content)
    (tmp_path / "z.docx").write_bytes(FILES["a.docx"])
    (tmp_path / "~$z.docx").write_bytes(b"Word's lock")
    (tmp_path / "settings.json").write_text("{}")
    failed, sound = read_examples(tmp_path)
    assert (failed.text, cause in failed.failure, sound.text) == ("", True, f"{FIRST}\n{SECOND}")


def test_a_document_is_never_taken_for_rows_nor_rows_for_a_document(tmp_path, capsys):
    (tmp_path / "a.pdf").write_bytes(FILES["a.pdf"])
    with pytest.raises(SystemExit, match="2"):
        cli.main(["rouge", *[str(tmp_path / "a.pdf")] * 2])
    assert "is one document (PDF file), and has no rows" in capsys.readouterr().err
    (tmp_path / "pages.txt").write_text("<html>Rain.</html>\n<html>Sun.</html>\n")
    assert len(read_examples(tmp_path / "pages.txt", need_summaries=False)) == 2


def test_a_missing_library_gets_the_command_that_installs_it(read, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r'pip install "\.\[documents\]"'):
        read("a.pdf", FILES["a.pdf"])
    assert read("a.eml", FILES["a.eml"]).text


def test_limits(read, tmp_path, monkeypatch):
    with zipfile.ZipFile(packed := io.BytesIO(FILES["a.docx"]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/huge.xml", bytes(limits.MAX_MARKUP_BYTES))
    with pytest.raises(UsageError, match=r"unpacked text of .* limit"):
        read("a.docx", packed.getvalue())
    with pytest.raises(UsageError, match="limit for its kind is 50,000,000"):
        read("a.html", b"<html>" + b" " * limits.MAX_PAGE_BYTES)
    monkeypatch.setattr(limits, "MAX_PAGES", 1)
    with pytest.raises(UsageError, match="has 2 pages, and the limit is 1"):
        read("a.pdf", FILES["a.pdf"])
