"""A judge of faithfulness, from any model that seqport opens."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seqport import hub, native
from seqport.api.loading import SavedModel, prompting
from seqport.backends import Backend, get_backend
from seqport.errors import UsageError, check_counts
from seqport.faithfulness.arguments import DEFAULT_JUDGE
from seqport.faithfulness.judge import Questioner, preset_for
from seqport.faithfulness.score import Scorer
from seqport.models.protocol import Seq2SeqModel, as_model
from seqport.tokenization import Tokenizer


class Faithfulness(Scorer):
    """How well each source supports its summary, from 0 to 1. It needs no references."""

    @hub.asking_once()
    def __init__(
        self,
        judge: str | Path | Seq2SeqModel = DEFAULT_JUDGE,
        *,
        backend: str | Backend = "auto",
        device: str = "auto",
        tokenizer: Tokenizer | None = None,
        preset: str | None = None,
        prompt: str | None = None,
        answers: Sequence[str | int] | None = None,
        passage_length: int | None = None,
        threshold: float | None = None,
        batch_size: int = 8,
        model_source: str = "builtin",
        cache_dir: str | Path | None = None,
        revision: str | None = None,
        token: str | None = None,
        local_files_only: bool = False,
    ) -> None:
        """The judge may also be a model that is loaded already, with its `tokenizer`."""
        check_counts(batch_size=batch_size, passage_length=passage_length)
        name = str(judge) if isinstance(judge, str | Path) else as_model(judge).name_or_path
        given = {"prompt": prompt, "answers": answers, "passage_length": passage_length, "threshold": threshold}
        changes: dict[str, Any] = {setting: value for setting, value in given.items() if value is not None}
        dataclasses.replace(preset_for(name, preset), **changes)  # This checks them before anything is loaded.
        if isinstance(judge, str | Path):
            where = {"cache_dir": cache_dir, "revision": revision, "token": token, "local_files_only": local_files_only}
            saved = SavedModel(name, where, model_source)
            chosen = get_backend(native.prepare(model_source, backend), device)
            tokenizer = saved.load_tokenizer() if tokenizer is None else tokenizer
            judge = saved.load(chosen)
        model = as_model(native.adopt(judge, device))
        if (tokenizer := prompting(tokenizer, model.config_values)) is None:
            raise UsageError("A judge that is loaded already needs its tokenizer. Pass `tokenizer`.")
        question = dataclasses.replace(preset_for(name, preset, model.is_decoder_only), **changes)
        super().__init__(name, Questioner(model, tokenizer, question, batch_size))
