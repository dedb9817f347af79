"""The text of PDF files, Word files, web pages and e-mails. No link is followed, and no attachment is opened."""

import email
import email.header
import email.message
import email.policy
import logging
import re
import threading
import unicodedata
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from seqport.chinese import joined_lines
from seqport.data import limits
from seqport.data.examples import Piece
from seqport.data.sources import Source, widest_codec
from seqport.errors import UsageError
from seqport.wording import counted, width_of

logger = logging.getLogger(__name__)

_LIST_ITEM = re.compile(r"[-*•◦▪●■–>\uf0b7\uf0a7]\s|[•◦▪●■>]|\(?\w{1,2}[.)）]\s|[(（]?\w{1,2}[、）]")
_LEADS_ON = re.compile(r" (?:an?|the|and|of|to|in|with|from|by|for|at)\Z")
_FULL_LINE = 0.8  # of the width of the text
_NARROWEST_COLUMN = 36


def unwrapped(text: str) -> str:
    """With each paragraph on one line. A line break ends a sentence everywhere else in seqport."""
    lines = [line.strip() for line in text.splitlines()]
    widths = sorted(map(width_of, filter(None, lines)))
    full = max(_NARROWEST_COLUMN, _FULL_LINE * widths[len(widths) * 3 // 4]) if widths else 0
    paragraphs: list[list[str]] = []
    for above, line in zip(["", *lines], lines, strict=False):
        if above and line and not _LIST_ITEM.match(line) and (width_of(above) >= full or _goes_on(above, line)):
            paragraphs[-1].append(line)
        else:
            paragraphs.append([line])
    return "\n".join(map(joined_lines, paragraphs))


def _goes_on(above: str, line: str) -> bool:
    return (line[0].islower() and above[-1] not in ".!?:") or bool(_LEADS_ON.search(above))


# PDF

_PDFIUM = threading.Lock()  # It is not safe in threads, even for different files.
_BEYOND_ANY_PAGE = 1e6
_LINE_END_HYPHEN = "\x02\ufffe"
_WITHOUT_MARKS = str.maketrans("", "", _LINE_END_HYPHEN + "\xad")
_STAMP = 40  # characters
# A font may draw a character and its radical with one glyph, which then reads as the radical. NFKC knows only some.
_LOOKALIKES = {
    code: unicodedata.normalize("NFKC", chr(code)) for code in (*range(0x2F00, 0x2FD6), *range(0xFB00, 0xFB07))
}
_PLAIN_LETTERS = _LOOKALIKES | str.maketrans(
    "⺟⺠⻁⻄⻅⻆⻉⻋⻑⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻪⻬⻮⻰⻳",
    "母民虎西见角贝车長长门青韦页风飞食马骨鬼鱼鸟卤麦黄黾齐齿龙龟",
)


def read_pdf(source: Source, encoding: str | None) -> Iterator[Piece]:
    pages, scans = _pages(source)
    if scans and not any(pages):
        raise UsageError(f"{source.name} is a scan: its pages are pictures with no text. Run OCR on it first.")
    if scans:
        logger.warning("%s has %s with only pictures, which are not read.", source.name, counted(scans, "page"))
    for number, (above, text) in enumerate(zip(["", *pages], pages, strict=False), 1):
        is_broken = above and text and (_goes_on(above, text) or (not text[0].isascii() and above[-1].isalnum()))
        yield Piece(text, number, begins_line=not is_broken)


def _pages(source: Source) -> tuple[list[str], int]:
    """Their texts, and how many have a picture and no text."""
    import pypdfium2
    from pypdfium2.raw import FPDF_ERR_PASSWORD

    pages: list[str] = []
    scans = characters = 0
    with _PDFIUM, source.open() as stream:
        try:
            document = pypdfium2.PdfDocument(stream.read())
        except pypdfium2.PdfiumError as error:
            if error.err_code == FPDF_ERR_PASSWORD:
                raise UsageError(f"{source.name} is protected by a password. Save a copy without one.") from None
            raise
        with document:
            limits.check_pages(source.name, len(document))
            for number, page in enumerate(document, 1):
                # `get_text_range` would lose the rarer Chinese characters.
                text = page.get_textpage().get_text_bounded(*[-_BEYOND_ANY_PAGE] * 2, *[_BEYOND_ANY_PAGE] * 2)
                limits.check_field_size(source.name, characters := characters + len(text))
                is_a_scan = len(text.strip()) < _STAMP and _is_a_picture(page, has_text=bool(text.strip()))
                pages.append("" if is_a_scan else _without_number(text.translate(_PLAIN_LETTERS), number))
                scans += is_a_scan
                page.close()
    compounds = set(re.findall(r"(?=\b(\w+-\w+))", "\n".join(pages)))
    return [unwrapped(_with_hyphens(page, compounds)).strip() for page in pages], scans


def _is_a_picture(page: Any, has_text: bool) -> bool:
    """A scanner's app may stamp its name on a picture that fills the page."""
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    boxes = (picture.get_bounds() for picture in page.get_objects([FPDF_PAGEOBJ_IMAGE]))
    least = 0.7 * page.get_width() * page.get_height() * has_text
    return any((right - left) * (top - bottom) >= least for left, bottom, right, top in boxes)


def _with_hyphens(page: str, compounds: set[str]) -> str:
    """A hyphen at a line's end stays in a name, in a word that has another, and in one that has it elsewhere."""

    def joined(found: re.Match[str]) -> str:
        before, after = found.groups()
        is_its_own = after[0].isupper() or "-" in before + after or f"{before}-{after}" in compounds
        return before + "-" * is_its_own + after

    return re.sub(rf"(?<![\w-])([\w-]+)[{_LINE_END_HYPHEN}]\s*([\w-]+)", joined, page).translate(_WITHOUT_MARKS)


def _without_number(page: str, number: int) -> str:
    """A page's number would stand in the middle of the sentence that runs on to the next."""
    label = re.compile(rf"\W*(page |第 ?)?{number}( ?(of|/) ?\d+| ?页)?\W*", re.IGNORECASE)
    lines = page.strip().splitlines()
    return "\n".join(x for place, x in enumerate(lines, 1) if not (place in (1, len(lines)) and label.fullmatch(x)))


# Word

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
# Text that a tracked change has taken away, and the second copy of a text box that Word keeps for old programs.
_UNSHOWN = [f"{_W}del", f"{_W}moveFrom", f"{_W}pPr", f"{_W}rt"]
_UNSHOWN += ["{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"]
_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
_BEFORE_A_PART = {f"{_MATH}den": "/", f"{_MATH}sup": "^", f"{_MATH}sub": "_"}  # of an equation
_RAISED = str.maketrans("0123456789+-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻")
_SYMBOLS = {"61": "α", "62": "β", "44": "Δ", "6D": "µ", "A3": "≤", "B0": "°", "B1": "±", "B3": "≥", "B4": "×"}
_CHARACTERS = {f"{_W}tab": " ", f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}noBreakHyphen": "-"}


def is_word(source: Source) -> bool:
    try:
        with source.open() as stream, zipfile.ZipFile(stream) as archive:
            return any(name.startswith("word/") for name in archive.namelist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False


def read_word(source: Source, encoding: str | None) -> Iterator[Piece]:
    """It walks the XML, because python-docx's paragraphs leave out tables, text boxes and tracked insertions."""
    import docx
    from docx.oxml import parse_xml

    with source.open() as stream:
        with zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
        limits.check_unpacked_size(source.name, sum(member.file_size for member in members), source.size)
        markup = sum(member.file_size for member in members if member.filename.endswith((".xml", ".rels")))
        limits.check_document_size(f"The unpacked text of {source.name}", markup, limits.MAX_MARKUP_BYTES)
        document = docx.Document(stream)
    relations = document.part.rels.values()
    notes = [x.target_part.blob for x in relations if x.reltype.endswith(("/footnotes", "/endnotes"))]
    for part in (document.element.body, *map(parse_xml, notes)):
        yield from map(Piece, _word_text(part).splitlines())


def _word_text(element: Any) -> str:
    if element.tag in _UNSHOWN:
        return ""
    if element.tag in (f"{_W}t", f"{_MATH}t"):
        return element.text or ""
    if element.tag == f"{_W}sym":
        code = element.get(f"{_W}char", "")[-2:].upper()
        return _SYMBOLS.get(code, "\ufffd") if element.get(f"{_W}font") == "Symbol" else ""
    inner = "".join(map(_word_text, element))
    if element.tag == f"{_W}r" and (style := element.find(f"{_W}rPr")) is not None:
        values = {child.tag.removeprefix(_W): child.get(f"{_W}val", "true") for child in style}
        if values.get("vanish") in ("true", "1"):
            return ""
        return inner.translate(_RAISED) if values.get("vertAlign") == "superscript" else inner
    if element.tag in _BEFORE_A_PART:
        return _BEFORE_A_PART[element.tag] + inner
    if element.tag == f"{_W}tc":
        return " ".join(inner.split()) + "\t"
    if element.tag == f"{_W}tr":
        return " | ".join(inner.removesuffix("\t").split("\t")) + "\n" if inner.strip() else ""
    return f"\n{inner}\n" if element.tag == f"{_W}p" else _CHARACTERS.get(element.tag, inner)


# Web pages

_SHORT_ARTICLE = 250  # characters. Below this, trafilatura drops parts of an article or, to recover them, adds menus.
_NEVER_SHOWN = ("head", "script", "style", "template", "noscript")
_AROUND_AN_ARTICLE = "//nav | //aside | //footer | /html/body/header | //*[@role='navigation']"
_BLOCKS = ("p", "div", "br", "li", "tr", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "section", "dt", "dd")


def read_web_page(source: Source, encoding: str | None) -> Iterator[Piece]:
    import trafilatura
    from trafilatura.settings import use_config

    markup, config = source.text(encoding), use_config()
    config.set("DEFAULT", "MIN_EXTRACTED_SIZE", "1")
    for section in (whole := _tree(markup)).xpath("//article//section[@id]"):
        if "comment" not in section.get("id"):
            del section.attrib["id"]  # It would take "related-work" for links to other articles.
    text = trafilatura.extract(whole, include_comments=False, config=config) or ""
    if len(text) < _SHORT_ARTICLE:
        for element in (page := _tree(markup)).xpath(_AROUND_AN_ARTICLE):
            element.drop_tree()
        marked = page.xpath("//main") or page.xpath("//article[not(ancestor::article)]")
        text = "\n".join(map(_shown_text, marked or [page]))
    return map(Piece, text.splitlines())


def _tree(markup: str) -> Any:
    import lxml.html

    # As text, a page that declares its encoding would be refused.
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True)
    markup = re.sub(r"</(body|html)\s*>", "", markup, flags=re.IGNORECASE)  # A browser shows what follows them too.
    return lxml.html.document_fromstring(markup.strip().encode(errors="replace") or b"<p>", parser)


def _shown_text(tree: Any) -> str:
    for element in list(tree.iter(*_NEVER_SHOWN)):
        element.drop_tree()
    for element in tree.iter(*_BLOCKS, "td", "th"):
        gap = "\u2029" if element.tag in _BLOCKS else " "
        element.text, element.tail = gap + (element.text or ""), gap + (element.tail or "")
    return "\n".join(" ".join(line.split()) for line in tree.text_content().split("\u2029"))


# E-mail


def read_mail(source: Source, encoding: str | None) -> Iterator[Piece]:
    """Quoted messages stay, for what a forwarded mail says is all in its quotation."""
    with source.open() as stream:
        content = stream.read().removeprefix(b"\xef\xbb\xbf").lstrip()
    message = email.message_from_bytes(content, policy=email.policy.compat32)
    if not message.keys():
        raise UsageError(f"{source.name} is no e-mail: it has no headers.")
    if message.get_content_subtype() in ("encrypted", "pkcs7-mime", "x-pkcs7-mime"):
        raise UsageError(f"{source.name} is an encrypted e-mail. Save a decrypted copy.")

    def decoded(content: bytes | str, charset: str | None) -> str:
        if isinstance(content, str) or not content:
            return content or ""
        return Source(source.name, content).text(encoding or widest_codec(charset or message.get_content_charset()))

    def bodies(part: email.message.Message) -> Sequence[str]:
        if part.get_content_disposition() == "attachment" or (part.get_filename() and part is not message):
            return []
        if part.get_content_maintype() == "multipart" and not part.is_multipart():
            raise UsageError(f"{source.name} is a damaged e-mail: its parts cannot be found. Save it again.")
        if part.is_multipart():  # So is a message that is forwarded inline.
            found = [bodies(each) for each in part.get_payload() if isinstance(each, email.message.Message)]
            if part.get_content_subtype() == "alternative":
                # The plain version may be only a notice that the mail is in HTML.
                sizes = [sum(len(text.split()) for text in each) for each in found]
                return next((x for x, size in zip(found, sizes, strict=True) if x and 2 * size >= max(sizes)), [])
            return [text for each in found for text in each]
        if part.get_content_type() not in ("text/plain", "text/html"):
            return []
        text = decoded(part.get_payload(decode=True), part.get_content_charset())  # type: ignore[arg-type]
        text = _shown_text(_tree(text)) if part.get_content_subtype() == "html" else unwrapped(text)
        return [text] if text.strip() else []

    subject = message.get("Subject", "")  # One with bytes beyond ASCII is an object.
    words = email.header.decode_header(subject if not isinstance(subject, str) else " ".join(subject.split()))
    yield Piece(" ".join("".join(decoded(*word) for word in words).split()))
    for body in bodies(message):
        yield from map(Piece, body.splitlines())
