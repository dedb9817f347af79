"""The marks that other toolkits put between sentences. To a tokenizer or to ROUGE they would be words, or an end."""

import re

_WRAPPED = re.compile(r"<([sStT])>((?:(?!</?\1>).)*)</\1>\s*", re.DOTALL)  # pointer-generator, arXiv, OpenNMT
_BETWEEN = re.compile(r"<q>|\[X_SEP\]")  # PreSumm, UniLM and ProphetNet


def as_lines(text: str) -> str:
    """One sentence a line. HTML's <s> and <q> stay: they mark a part of a text, and <q> is closed."""
    if text.startswith("<") and not _WRAPPED.sub("", text):
        sentences = [sentence for _, sentence in _WRAPPED.findall(text)]
    elif ("<q>" in text and "</q>" not in text) or "[X_SEP]" in text:
        sentences = _BETWEEN.split(text)
    else:
        return text
    return "\n".join(filter(None, map(str.strip, sentences)))
