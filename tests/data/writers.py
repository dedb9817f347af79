"""Model-written rows, and the ways in which other programs write them."""

import csv
import io
import json

import openpyxl

HEADER = ("text", "summary")
ENGLISH = [
    ('The café opened, and "everyone" came; it’s busy.', "None"),
    ("Prices rose in Zürich.\nAnalysts were surprised.", "007"),
    ("The bridge will be finished in a few years.", "2031"),
]
SIMPLIFIED = [
    ("今天上午，市政府召开会议，讨论了“交通”问题。", "市政府开会"),
    ("北方持续降雨。\n气温下降。", "降雨"),
]
TRADITIONAL = [("今天上午，市政府召開會議，討論了「交通」問題。", "市政府開會"), ("北方持續降雨。", "降雨")]


def delimited(rows, header=HEADER, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows([header, *rows] if header else rows)
    return stream.getvalue()


def records(rows):
    return [dict(zip(HEADER, row, strict=True)) for row in rows]


def json_array(rows, **options):
    return json.dumps(records(rows), ensure_ascii=False, **options)


def json_lines(rows):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records(rows))


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return saved(book)


def saved(book):
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def parquet(rows, **options):
    import pyarrow.parquet

    stream = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records(rows)), stream, **options)
    return stream.getvalue()
