"""What counts as Chinese, and where its spaces do not belong."""

import re

# Character classes for regular expressions. These are the ranges that BERT's tokenizer isolates.
IDEOGRAPHS = (
    "\u4e00-\u9fff\u3400-\u4dbf\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
)
WIDE_PUNCTUATION = "\u3001-\u303f\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65"

_CHINESE = f"[{IDEOGRAPHS}{WIDE_PUNCTUATION}]"
_SPACES_BESIDE_CHINESE = re.compile(f"(?<={_CHINESE}) +| +(?={_CHINESE})")


def remove_stray_spaces(text: str) -> str:
    """Drop the spaces that touch Chinese: `北 京 New York` becomes `北京New York`."""
    return _SPACES_BESIDE_CHINESE.sub("", text)
