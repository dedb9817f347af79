from tests.script.conftest import flags, refusal, run, table, word_model  # noqa: F401
from tests.stand_in_hub import hub  # noqa: F401
