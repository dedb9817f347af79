"""How Chinese splits into words, for tokenizers and for ROUGE alike."""

import functools
import warnings
from typing import Any


def segment(text: str) -> list[str]:
    """The words of jieba's default dictionary. Characters that form no known word stay single."""
    return _segmenter().lcut(text, HMM=False)


@functools.cache
def _segmenter() -> Any:
    """An instance of our own: a word that the program adds to jieba's global one must move no id or score."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # jieba imports pkg_resources and has stale escapes
        import jieba

    segmenter = jieba.Tokenizer()
    # `initialize` would log to stderr, and trust a cache that anyone can write in the temporary folder.
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter
