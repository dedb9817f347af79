"""How often a citation names the right document, and how reading a PDF grows with its pages."""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from seqport import Summarizer
from seqport.citations import cited, claims_of
from seqport.data import Example, read_examples
from seqport.metrics import Prediction

JOINED = 10


def count_citations(rows: Sequence[Example]) -> Counter[str]:
    """Ten documents' references are one summary. It is cited against those ten, and then against the next ten."""
    counts = Counter[str]()
    groups = [rows[first : first + JOINED] for first in range(0, len(rows) - JOINED + 1, JOINED)]
    for group, others in zip(groups, [*groups[1:], groups[0]], strict=True):
        summary = Prediction(None, "\n".join(row.references[0] for row in group))
        owners = [row.id for row in group for _ in claims_of(row.references[0])]
        found = cited(summary, [(summary.text, group)]).citations or ()
        for number, owner in enumerate(owners, 1):
            ids = [citation["id"] for citation in found if citation["sentence"] == number]
            counts["nothing" if not ids else "its own document" if ids[0] == owner else "another document"] += 1
            counts["its own, and another too"] += bool(ids and ids[0] == owner and set(ids) != {owner})
        counts["sentences"] += len(owners)
        unsupported = cited(summary, [(summary.text, others)]).unsupported
        counts["something among ten other documents"] += len(owners) - len(unsupported)
    return counts


def write_pdf(path: Path, rows: Sequence[Example], pages: int) -> None:
    from reportlab.lib.styles import getSampleStyleSheet
    from reportlab.platypus import PageBreak, Paragraph, SimpleDocTemplate

    style, story = getSampleStyleSheet()["Normal"], []
    for page in range(pages):
        texts = (rows[(3 * page + n) % len(rows)].text.replace("&", "&amp;").replace("<", "&lt;") for n in range(3))
        story += [*(Paragraph(text, style) for text in texts), PageBreak()]
    SimpleDocTemplate(str(path)).build(story)


def time_pages(rows: Sequence[Example]) -> None:
    summarizer = Summarizer("google-t5/t5-small", backend="torch", cite=True)
    with tempfile.TemporaryDirectory() as scratch:
        for pages, summarizes in [(2, True), (10, True), (100, True), (100, False), (1000, False)]:
            write_pdf(path := Path(scratch, f"{pages}.pdf"), rows, pages)
            started = time.perf_counter()
            document = read_examples(path)
            if summarizes:
                summarizer.summarize(document)
            work = "Reading, summarizing and citing" if summarizes else "Reading"
            print(f"{work} {pages:,} pages: {time.perf_counter() - started:.2f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="rows with references")
    parser.add_argument("--pages", action="store_true", help="time PDF files that are made of its texts")
    args = parser.parse_args()
    rows = read_examples(args.file, summary_column="summary")
    if args.pages:
        time_pages(rows)
        return
    counts = count_citations(rows)
    total = counts.pop("sentences")
    print(f"Of {total:,} sentences:")
    for outcome, count in counts.items():
        print(f"  {count / total:.1%} cite {outcome}")


if __name__ == "__main__":
    main()
