import pytest

from tests import reference
from tests.tokenization.folders import wordpiece_folder

WORDS = "the pool bus is was closed late open on friday monday again because of rain yes no true predict"
TOKENS = ["[PAD]", "[SEP]", "[CLS]", "[UNK]", "[MASK]", *WORDS.split(), *".,?:", *"abcdefghijklmnopqrstuvwxyz"]


@pytest.fixture(scope="session")
def judge_folder(tmp_path_factory):
    def folder_of(family="t5", **options):
        folder = wordpiece_folder(tmp_path_factory.mktemp("judge"), family, TOKENS)
        reference.build(family, vocab_size=256, **options).save_pretrained(folder)
        return folder

    return folder_of
