"""Choose a tokenizer from the files in a model's folder."""

import os
from typing import Any

from seqport.hub import model_folder

_HUB_OPTIONS = ("cache_dir", "revision", "token", "local_files_only")


class AutoTokenizer:
    @staticmethod
    def from_pretrained(name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        """A transformers tokenizer. Takes the arguments of `transformers.AutoTokenizer.from_pretrained`."""
        hub_options = {name: kwargs.pop(name) for name in _HUB_OPTIONS if name in kwargs}
        folder = model_folder(name_or_path, weights=False, **hub_options)

        import transformers

        return transformers.AutoTokenizer.from_pretrained(str(folder), **kwargs)
