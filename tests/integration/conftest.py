from tests.script.conftest import flags, refusal, run, word_model  # noqa: F401
