"""A judge of faithfulness: any model that seqport opens, a classifier of entailment, or a remote chat model."""

import dataclasses
import importlib.util
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import regex

from seqport import hub, native
from seqport.api.loading import SavedModel, prompting
from seqport.backends import Backend, get_backend
from seqport.errors import UsageError, check_counts
from seqport.faithfulness import BY_LANGUAGE, CHAT_JUDGE, DEFAULT_JUDGE, MULTILINGUAL_JUDGE
from seqport.faithfulness.judge import Examiner, Questioner, RemoteExaminer, preset_for
from seqport.faithfulness.score import Scorer
from seqport.models.protocol import Seq2SeqModel, as_model
from seqport.remote import RemoteModel, is_remote
from seqport.tokenization import Tokenizer

logger = logging.getLogger(__name__)

_LATIN, _OTHER_LETTER = regex.compile(r"\p{Latin}"), regex.compile(r"[\p{L}--\p{Latin}]", regex.VERSION1)
_FEW_ROWS = 0.1  # So many in another script leave the default as it is, and get no score.


class Faithfulness(Scorer):
    """How well each source supports its summary, from 0 to 1. It needs no references."""

    def __init__(
        self,
        judge: str | Path | Seq2SeqModel | None = None,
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
        """Without a judge, the language of the first texts chooses one. One that is loaded needs its `tokenizer`."""
        check_counts(batch_size=batch_size, passage_length=passage_length)
        judge = None if judge == BY_LANGUAGE else judge
        given = {"prompt": prompt, "answers": answers, "passage_length": passage_length, "threshold": threshold}
        self._changes: dict[str, Any] = {setting: value for setting, value in given.items() if value is not None}
        dataclasses.replace(preset_for("", preset), **self._changes)  # This checks them before anything is loaded.
        self._where: dict[str, Any] = {"cache_dir": cache_dir, "revision": revision, "token": token}
        self._where["local_files_only"] = local_files_only
        self._backend, self._device, self._batch_size = backend, device, batch_size
        self._tokenizer, self._preset, self._model_source = tokenizer, preset, model_source
        super().__init__(lambda texts: self._open(self._for_the_language_of(texts) if judge is None else judge))
        if judge is not None:
            self.choose_for(())

    def _for_the_language_of(self, texts: Sequence[str]) -> str:
        starts = [text[:2000] for text in texts if text.strip()]
        # A Chinese character says as much as three letters.
        others = sum(3 * len(_OTHER_LETTER.findall(text)) > len(_LATIN.findall(text)) for text in starts)
        name = DEFAULT_JUDGE
        if others > _FEW_ROWS * len(starts):
            is_prompted = self._preset or self._changes.keys() & {"prompt", "answers"}
            name = MULTILINGUAL_JUDGE if importlib.util.find_spec("torch") and not is_prompted else CHAT_JUDGE
        logger.info("The judge for texts in this language is %s. `faithfulness_model` names another.", name)
        return name

    @hub.asking_once()
    def _open(self, judge: str | Path | Seq2SeqModel) -> tuple[str, Examiner]:
        name = str(judge) if isinstance(judge, str | Path) else as_model(judge).name_or_path
        if is_remote(judge):
            question = dataclasses.replace(preset_for(name, self._preset or "remote"), **self._changes)
            return name, RemoteExaminer(RemoteModel(name, self._where["cache_dir"]), question)
        tokenizer = self._tokenizer
        if isinstance(judge, str | Path):
            saved = SavedModel(name, self._where, self._model_source)
            if any(kind.endswith("ForSequenceClassification") for kind in saved.config.get("architectures") or ()):
                return name, self._classifier(name)
            chosen = get_backend(native.prepare(self._model_source, self._backend), self._device)
            tokenizer = saved.load_tokenizer() if tokenizer is None else tokenizer
            judge = saved.load(chosen)
        model = as_model(native.adopt(judge, self._device))
        if (tokenizer := prompting(tokenizer, model.config_values)) is None:
            raise UsageError("A judge that is loaded already needs its tokenizer. Pass `tokenizer`.")
        question = dataclasses.replace(preset_for(name, self._preset, model.is_decoder_only), **self._changes)
        return name, Questioner(model, tokenizer, question, self._batch_size)

    def _classifier(self, name: str) -> Examiner:
        if self._preset or self._changes.keys() & {"prompt", "answers"}:
            raise UsageError(f"{name} is a classifier, and takes no prompt and no answers. Leave those out.")
        if importlib.util.find_spec("torch") is None:
            raise UsageError(f"{name} is a classifier, which needs torch. Install that, or name {CHAT_JUDGE}.")
        from seqport.native.entailment import Classifier

        is_ours = getattr(self._backend, "name", self._backend) in ("auto", "torch")
        # Beside another framework it stays on the CPU, since that one may hold the card.
        asked = self._backend if is_ours and self._backend != "auto" else "torch"
        backend = get_backend(asked, self._device if is_ours else "cpu")
        return Classifier(hub.model_folder(name, **self._where), backend, self._batch_size, **self._changes)
