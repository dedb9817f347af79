"""Tell which encoding a file is in, or say that it cannot be told."""

import codecs
import functools
import re
from typing import IO

from seqport.errors import UsageError

# This error handler leaves a lone surrogate for bytes that do not decode, so that one damaged row
# can be named and the rest of its file read.
MARK_DAMAGE = "seqport.mark_damage"
DAMAGE = re.compile("[\ud800-\udfff]")
codecs.register_error(MARK_DAMAGE, lambda error: ("\udcff", error.end))

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # Before UTF-16, whose mark it begins with.
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    "\ufeff".encode("gb18030"): "gb18030",
}
_LEGACY_ENCODINGS = ("gb18030", "cp950", "cp1252")  # cp950 is Big5 as Windows writes it.
# What people call by the first name is nearly always written in the second, which contains it.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "big5": "cp950", "iso8859-1": "cp1252"}

_SAMPLE_BYTES = 32_000
_CHUNK_BYTES = 1 << 20
_LEAST_PLAUSIBILITY = 0.7
_LEAST_LEAD = 0.1
_USUAL_SIGNS = frozenset(
    "\xa0‘’“”„«»–—―…•·€£¥©®™°±×÷§µ²³½¼¿‰ﬁﬂ℃→≤≥\u3000、。，；：？！（）［］％＋－．／＝～《》〈〉【】「」『』〔〕"
)
_USUAL_LETTER = re.compile("[À-žα-ω０-９Ａ-Ｚａ-ｚ]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19]")


def check_encoding(name: str) -> str:
    """The codec to use for the value of --encoding."""
    try:
        "".encode(name)  # Unlike a look-up, this refuses codecs that are not for text.
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding {name!r} is not a known encoding. Try utf-8, utf-16, gb18030, big5 or windows-1252."
        ) from None
    codec = codecs.lookup(name).name
    return _SUPERSETS.get(codec, codec)


def choose_encoding(stream: IO[bytes], name: str, requested: str | None) -> str:
    """A byte-order mark decides, then the user, then the bytes themselves."""
    codec = requested and check_encoding(requested)
    start = stream.read(_SAMPLE_BYTES)
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    if codec and codec != "utf-16":
        return codec
    if utf16 := _unmarked_utf16(start):
        return utf16
    if codec:
        return "utf-16-le"
    if len(_CONTROL_BYTES.findall(start)) > 2 + len(start) // 50:
        raise UsageError(
            f"{name} is not a text file. Save it as CSV, JSON Lines, xlsx or Parquet; "
            "if it is text after all, pass --encoding."
        )
    stream.seek(0)
    sample = _lines_beyond_ascii(stream)
    return "utf-8" if _is_mostly_utf8(sample) else _legacy_encoding(sample, name)


def _unmarked_utf16(start: bytes) -> str | None:
    if b"\0" not in start:
        return None
    # Read the right way round, line ends and separators show up.
    readings = {encoding: start.decode(encoding, "replace") for encoding in ("utf-16-le", "utf-16-be")}
    plain = {encoding: len(re.findall(r"[\t\n\r -~]", text)) for encoding, text in readings.items()}
    best = max(plain, key=plain.__getitem__)
    text = readings[best]
    is_sound = "\0" not in text and text.count("\ufffd") <= 1 + len(text) // 1000
    # A file of single bytes may hold a stray zero, but then its line ends are single bytes too.
    is_wide = "\n" in text or "\r" in text or start.count(0) > len(start) / 10
    return best if is_sound and is_wide and plain[best] > 2 * min(plain.values()) else None


def _lines_beyond_ascii(stream: IO[bytes]) -> bytes:
    """The first such lines, wherever they are: only they tell encodings apart."""
    sample = b""
    while len(sample) < _SAMPLE_BYTES and (chunk := stream.read(_CHUNK_BYTES)):
        chunk += stream.readline(_CHUNK_BYTES)
        if not chunk.isascii():
            sample += b"\n".join(re.findall(rb"[\x80-\xff][^\r\n]*", chunk)) + b"\n"
    return sample[:_SAMPLE_BYTES]


def _is_mostly_utf8(sample: bytes) -> bool:
    text = codecs.getincrementaldecoder("utf-8")(MARK_DAMAGE).decode(sample)
    beyond_ascii = sum(map(len, _NOT_ASCII.findall(text)))
    # Chinese in a legacy encoding is valid UTF-8 by chance for about one character in four.
    return len(DAMAGE.findall(text)) <= beyond_ascii / 4


def _legacy_encoding(sample: bytes, name: str) -> str:
    readings = {encoding: sample.decode(encoding, "replace") for encoding in _LEGACY_ENCODINGS}
    scores = {encoding: _plausibility(text) for encoding, text in readings.items()}
    best, second, _ = sorted(scores, key=scores.__getitem__, reverse=True)
    if scores[best] < _LEAST_PLAUSIBILITY:
        from charset_normalizer import from_bytes

        guess = from_bytes(sample).best()
        raise UsageError(
            f"{name} does not read as UTF-8, GB18030, Big5 or Windows-1252. Save it as UTF-8, or name its "
            f"encoding with --encoding{f' (perhaps {guess.encoding})' if guess else ''}."
        )
    if scores[best] - scores[second] < _LEAST_LEAD:
        choices = (f"--encoding {each} if it says {readings[each].strip()[:20]!r}" for each in (best, second))
        raise UsageError(f"{name} reads in two encodings. Pass {', or '.join(choices)}.")
    return best


def _plausibility(text: str) -> float:
    """The share of the characters beyond ASCII that Chinese or Western prose would have there.

    charset-normalizer is not enough here: it takes English in GB18030, curly quotes and all, for
    something else, and it never says that it cannot tell.
    """
    plausible = total = 0
    for run in _NOT_ASCII.findall(text):
        total += len(run)
        # Misread Western text is lone hanzi. Misread Chinese is long runs of accented letters and signs.
        is_garbled = len(run) > 3 and all(character < "\u2030" for character in run)
        for character in run:
            if _is_common_hanzi(character):
                plausible += len(run) > 1
            elif not is_garbled:
                plausible += character in _USUAL_SIGNS or bool(_USUAL_LETTER.match(character))
    return plausible / (total + 2 * text.count("\ufffd"))


@functools.cache
def _is_common_hanzi(character: str) -> bool:
    """Both standards put their everyday characters in one block."""
    simplified, traditional = character.encode("gb2312", "ignore"), character.encode("big5", "ignore")
    return b"\xb0\xa1" <= simplified <= b"\xd7\xf9" or b"\xa4\x40" <= traditional <= b"\xc6\x7e"
