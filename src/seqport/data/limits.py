"""Bounds far above real use, so that a damaged file is refused before it exhausts memory."""

from typing import Any

from seqport.errors import UsageError

MAX_FIELD_CHARACTERS = 10_000_000
MAX_ROW_CHARACTERS = 30_000_000
MAX_NESTING = 32
# Prose compresses about 3 times. A small file may always grow to FREE_UNPACKED_BYTES.
MAX_COMPRESSION_RATIO = 100
FREE_UNPACKED_BYTES = 256_000_000
MAX_DOCUMENT_BYTES = 1_000_000_000  # of a PDF or a Word file, which is mostly its pictures
MAX_MARKUP_BYTES = 200_000_000  # of a Word file's XML, an e-mail, a transcript or plain text
MAX_PAGE_BYTES = 50_000_000  # of a web page or subtitles
MAX_PAGES = 10_000


def check_unpacked_size(name: str, unpacked: int, packed: int) -> None:
    limit = max(FREE_UNPACKED_BYTES, MAX_COMPRESSION_RATIO * packed)
    if unpacked > limit:
        raise UsageError(
            f"{name} unpacks to more than {limit:,} bytes, the limit for a file of its size. "
            "If it is sound, save it as plain text, or as uncompressed CSV or JSON Lines."
        )


def check_document_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise UsageError(f"{name} has {size:,} bytes, and the limit for its kind is {limit:,}. Split it.")


def check_pages(name: str, pages: int) -> None:
    if pages > MAX_PAGES:
        raise UsageError(f"{name} has {pages:,} pages, and the limit is {MAX_PAGES:,}. Split it.")


def check_row_size(place: str, characters: int) -> None:
    if characters > MAX_ROW_CHARACTERS:
        raise UsageError(
            f"{place}: the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. "
            "Look for a quote that is never closed, or shorten the row."
        )


def check_field_size(place: str, characters: int) -> None:
    if characters > MAX_FIELD_CHARACTERS:
        raise UsageError(f"{place}: a field is longer than the limit of {MAX_FIELD_CHARACTERS:,} characters. Cut it.")


def check_nesting(place: str, value: Any) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        if not (nested := [each for each in level if isinstance(each, dict | list)]):
            return
        level = [child for each in nested for child in (each.values() if isinstance(each, dict) else each)]
    raise nested_too_deeply(place)


def nested_too_deeply(place: str) -> UsageError:
    return UsageError(f"{place}: values are nested deeper than the limit of {MAX_NESTING}. Flatten them.")
