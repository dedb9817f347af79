"""Which encoding a file is in: the one that its mark or the user names, else charset-normalizer's answer."""

import codecs
import re
from typing import IO, Any

from seqport.errors import UsageError

# This error handler leaves a lone surrogate for bytes that do not decode, so that one damaged row
# can be named and the rest of its file read.
MARK_DAMAGE = "seqport.mark_damage"
DAMAGE = re.compile("[\ud800-\udfff]")
codecs.register_error(MARK_DAMAGE, lambda error: ("\udcff", error.end))

_CANDIDATES = ["utf_8", "utf_16_le", "utf_16_be", "gb18030", "cp950", "cp1252"]  # cp950 is Windows' Big5.
# What people call by the first name is nearly always written in the second.
_MEANT = {"gb2312": "gb18030", "gbk": "gb18030", "big5": "cp950", "iso8859-1": "cp1252"}
_MEANT |= {"utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_MOST_MESS = 0.15  # More lets damaged UTF-8 pass for Windows-1252, and less refuses sound Chinese.
_BLOCK_BYTES = 4096
_ASCII_RUN = re.compile(rb"([\t-\r -~]{6})(?:[\t-\r -~]{2}){2,}([\t-\r -~]{6})")
_ENDS_A_CHARACTER = re.compile(rb"[\0-/@-~]")


def check_encoding(name: str) -> str:
    """The codec to use for the value of `encoding`."""
    try:
        "".encode(name)  # Unlike a look-up, this refuses codecs that are not for text.
    except (LookupError, ValueError):
        raise UsageError(f"`encoding` {name!r} is unknown. Try utf-8, utf-16, gb18030, big5 or windows-1252.") from None
    codec = codecs.lookup(name).name
    return _MEANT.get(codec, codec)


def choose_encoding(stream: IO[bytes], name: str, requested: str | None) -> str:
    from charset_normalizer import from_bytes
    from charset_normalizer.utils import identify_sig_or_bom

    start = stream.read(_BLOCK_BYTES)
    if declared := identify_sig_or_bom(start)[0] or (requested and check_encoding(requested)):
        return codecs.lookup(declared).name
    matches = from_bytes(_sample(start, stream), cp_isolation=_CANDIDATES, threshold=3, preemptive_behaviour=False)
    best = min(matches, key=_mess, default=None)
    if best is None or _mess(best) > _MOST_MESS:
        raise UsageError(
            f"{name} is not a text file, or its encoding cannot be told. Name that with `encoding`, such as gb18030; "
            '`encoding="utf-8"` also reads a UTF-8 file that has damaged bytes.'
        )
    return codecs.lookup(best.encoding).name


def _mess(match: Any) -> float:
    """Other encodings are seldom valid UTF-8, so that counts as clean, however odd its accents and signs."""
    return -1 if match.encoding == "utf_8" else match.chaos


def _sample(start: bytes, stream: IO[bytes]) -> bytes:
    """The file's start, and the first blocks beyond ASCII wherever they are, without their long runs of ASCII."""
    sample = b""
    block = bytearray(start)
    while block and len(sample) < _BLOCK_BYTES:
        # A character cut in two would rule its own encoding out. No candidate has one that goes on after these bytes.
        while not _ENDS_A_CHARACTER.match(block[-1:]) and (more := stream.read(2)):
            block += more
        if not (sample and block.isascii()):
            sample += _ASCII_RUN.sub(rb"\1\2", block)
        block = bytearray(stream.read(_BLOCK_BYTES))
    return sample
