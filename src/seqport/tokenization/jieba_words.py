"""The tokenizers of Randeng-Pegasus and T5-PEGASUS: WordPiece behind jieba. This module imports transformers."""

import os
from pathlib import Path
from typing import Any, ClassVar

from tokenizers.models import WordPiece
from transformers import PreTrainedTokenizer

from seqport.chinese import remove_stray_spaces, segment
from seqport.errors import UsageError
from seqport.tokenization import wordpiece
from seqport.tokenization.decoding import CleanDecoding


class JiebaTokenizer(CleanDecoding, PreTrainedTokenizer):
    vocab_files_names: ClassVar = {"vocab_file": "vocab.txt"}
    model_input_names: ClassVar = ["input_ids", "attention_mask"]
    renamed: ClassVar[dict[str, str]] = {}  # entries of vocab.txt, which is BERT's, that go by other names
    required_tokens: ClassVar[dict[str, str]]
    optional_tokens: ClassVar[dict[str, str]]

    def __init__(self, vocab_file: str | os.PathLike[str], do_lower_case: bool = True, **kwargs: Any) -> None:
        # Not `splitlines`: U+2028 and its like are tokens.
        self._lines = Path(vocab_file).read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
        self._tokens = [self.renamed.get(line, line) for line in self._lines]
        self._ids = {token: index for index, token in enumerate(self._tokens)}
        if absent := [token for token in self.required_tokens.values() if token not in self._ids]:
            in_the_file = {ours: theirs for theirs, ours in self.renamed.items()}
            raise UsageError(
                f"{vocab_file} lacks {', '.join(in_the_file.get(token, token) for token in absent)}, which "
                f"{type(self).__name__} needs. If it is a plain BERT vocabulary, set "
                '"tokenizer_class" to "BertTokenizer" in tokenizer_config.json.'
            )
        self._pieces = WordPiece(self._ids, unk_token=self.required_tokens["unk_token"])
        self.do_lower_case = do_lower_case
        defaults: dict[str, Any] = {
            **self.required_tokens,
            **{role: token for role, token in self.optional_tokens.items() if token in self._ids},
            "model_max_length": 1024,
            "clean_up_tokenization_spaces": False,
        }
        super().__init__(do_lower_case=do_lower_case, **(defaults | kwargs))
        if "<mask_1>" in self._ids and "<mask_1>" not in self.all_special_tokens:
            self.add_tokens(["<mask_1>"], special_tokens=True)

    @property
    def _leading(self) -> list[int]:
        return [self.bos_token_id] if "bos_token" in self.required_tokens else []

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
        return self._ids.get(token, self._ids[self.required_tokens["unk_token"]])

    def _convert_id_to_token(self, index: int) -> str:
        return self._tokens[index] if 0 <= index < len(self._tokens) else self.unk_token

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        text = "".join(f" {token}" for token in tokens).replace(f" {wordpiece.CONTINUATION}", "")
        return remove_stray_spaces(wordpiece.close_up_punctuation(text)).strip()

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return [*self._leading, *token_ids_0, *(token_ids_1 or ()), self.eos_token_id]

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
        return [1] * len(self._leading) + [0] * (len(token_ids_0) + len(token_ids_1 or ())) + [1]

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str]:
        """Write BERT's names back, which the models' other tokenizers insist on."""
        path = Path(save_directory, f"{filename_prefix}-vocab.txt" if filename_prefix else "vocab.txt")
        path.write_text("".join(f"{line}\n" for line in self._lines), encoding="utf-8", newline="\n")
        return (str(path),)


class RandengPegasusTokenizer(JiebaTokenizer):
    renamed: ClassVar = {
        "[PAD]": "<pad>",
        "[unused1]": "</s>",
        "[unused2]": "<mask_1>",
        "[unused3]": "<mask_2>",
        "[UNK]": "<unk>",
    }
    required_tokens: ClassVar = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    optional_tokens: ClassVar = {"mask_token": "<mask_2>", "cls_token": "[CLS]", "sep_token": "[SEP]"}


class T5PegasusTokenizer(JiebaTokenizer):
    required_tokens: ClassVar = {"pad_token": "[PAD]", "bos_token": "[CLS]", "eos_token": "[SEP]", "unk_token": "[UNK]"}
    optional_tokens: ClassVar = {"mask_token": "[MASK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
