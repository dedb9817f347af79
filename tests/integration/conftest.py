from tests.script.conftest import flags, refusal, run, table, word_model  # noqa: F401
