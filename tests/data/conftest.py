import pytest

from seqport.data import read_examples


@pytest.fixture
def save(tmp_path):
    def save(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def read(save):
    """Saves a file, and gives each of its rows as (text, *references)."""

    def read(name, content, saved_as="utf-8", **options):
        examples = read_examples(save(name, content, saved_as), **options)
        return [(example.text, *example.references) for example in examples]

    return read


@pytest.fixture(scope="session")
def load_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained


@pytest.fixture(scope="session")
def t5_tokenizer(load_tokenizer):
    return load_tokenizer("google-t5/t5-small")
