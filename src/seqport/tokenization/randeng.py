"""The tokenizer of the Randeng-Pegasus models: WordPiece behind jieba. This module imports transformers."""

import os
from pathlib import Path
from typing import Any, ClassVar

from tokenizers.models import WordPiece
from transformers import PreTrainedTokenizer

from seqport.chinese import remove_stray_spaces, segment
from seqport.errors import UsageError
from seqport.tokenization import wordpiece
from seqport.tokenization.decoding import CleanDecoding

# vocab.txt is BERT's, and lends five of its entries to Pegasus.
_PEGASUS_NAMES = {
    "[PAD]": "<pad>",
    "[unused1]": "</s>",
    "[unused2]": "<mask_1>",
    "[unused3]": "<mask_2>",
    "[UNK]": "<unk>",
}
_FILE_NAMES = {ours: theirs for theirs, ours in _PEGASUS_NAMES.items()}
_REQUIRED_TOKENS = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
_OPTIONAL_TOKENS = {"mask_token": "<mask_2>", "cls_token": "[CLS]", "sep_token": "[SEP]"}


class RandengPegasusTokenizer(CleanDecoding, PreTrainedTokenizer):
    vocab_files_names: ClassVar = {"vocab_file": "vocab.txt"}
    model_input_names: ClassVar = ["input_ids", "attention_mask"]

    def __init__(self, vocab_file: str | os.PathLike[str], do_lower_case: bool = True, **kwargs: Any) -> None:
        # Not `splitlines`: U+2028 and its like are tokens.
        lines = Path(vocab_file).read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
        self._tokens = [_PEGASUS_NAMES.get(line, line) for line in lines]
        self._ids = {token: index for index, token in enumerate(self._tokens)}
        if absent := [_FILE_NAMES[token] for token in _REQUIRED_TOKENS.values() if token not in self._ids]:
            raise UsageError(
                f"{vocab_file} lacks {', '.join(absent)}, which Randeng-Pegasus needs. If it is a plain BERT "
                'vocabulary, set "tokenizer_class" to "BertTokenizer" in tokenizer_config.json.'
            )
        self._pieces = WordPiece(self._ids, unk_token="<unk>")
        self.do_lower_case = do_lower_case
        defaults: dict[str, Any] = {
            **_REQUIRED_TOKENS,
            **{role: token for role, token in _OPTIONAL_TOKENS.items() if token in self._ids},
            "model_max_length": 1024,
            "clean_up_tokenization_spaces": False,
        }
        super().__init__(do_lower_case=do_lower_case, **(defaults | kwargs))
        if "<mask_1>" in self._ids and "<mask_1>" not in self.all_special_tokens:
            self.add_tokens(["<mask_1>"], special_tokens=True)

    @property
    def vocab_size(self) -> int:
        return len(self._tokens)

    def get_vocab(self) -> dict[str, int]:
        return self._ids | self.added_tokens_encoder

    def _tokenize(self, text: str, **kwargs: Any) -> list[str]:
        if self.do_lower_case:
            # Before segmenting and letter by letter (a final sigma differs), as the models were trained.
            text = "".join(map(str.lower, text))
        tokens = []
        for word in segment(text):
            if word in self._ids:
                tokens.append(word)
                continue
            for part in wordpiece.basic_words(word, strip_accents=self.do_lower_case):
                tokens += [piece.value for piece in self._pieces.tokenize(part)]
        return tokens

    def _convert_token_to_id(self, token: str) -> int:
        return self._ids.get(token, self._ids["<unk>"])

    def _convert_id_to_token(self, index: int) -> str:
        return self._tokens[index] if 0 <= index < len(self._tokens) else self.unk_token

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        text = "".join(f" {token}" for token in tokens).replace(f" {wordpiece.CONTINUATION}", "")
        return remove_stray_spaces(wordpiece.close_up_punctuation(text)).strip()

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return [*token_ids_0, *(token_ids_1 or ()), self.eos_token_id]

    def create_token_type_ids_from_sequences(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return [0] * len(self.build_inputs_with_special_tokens(token_ids_0, token_ids_1))

    def get_special_tokens_mask(
        self,
        token_ids_0: list[int],
        token_ids_1: list[int] | None = None,
        already_has_special_tokens: bool = False,
    ) -> list[int]:
        if already_has_special_tokens:
            return super().get_special_tokens_mask(token_ids_0, token_ids_1, already_has_special_tokens=True)
        return [0] * (len(token_ids_0) + len(token_ids_1 or ())) + [1]

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str]:
        """Write BERT's names back, which the models' other tokenizers insist on."""
        path = Path(save_directory, f"{filename_prefix}-vocab.txt" if filename_prefix else "vocab.txt")
        lines = "".join(f"{_FILE_NAMES.get(token, token)}\n" for token in self._tokens)
        path.write_text(lines, encoding="utf-8", newline="\n")
        return (str(path),)
