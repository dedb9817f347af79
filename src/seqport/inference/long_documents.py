"""Which way a long document is read, and in what lengths."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqport.data.tokenized import LONG_DOCUMENTS
from seqport.errors import UsageError
from seqport.inference import inputs
from seqport.models.config import task_settings
from seqport.models.protocol import OptionalMembers

logger = logging.getLogger(__name__)

WINDOW_LENGTH = 512
DOCUMENT_LENGTH = 16_384
SHORTEST_WINDOW = 8


@dataclass(frozen=True)
class Reading:
    long_documents: str
    max_source_length: int  # of a document or, with "parts", of each part
    window_length: int = 0  # with "windows" alone

    def check(self, model: Any) -> None:
        if self.window_length and OptionalMembers.of(model).window_length is None:
            raise UsageError(
                "Windows need a built-in model with an encoder. For any other, pass `long_documents='parts'`."
            )


def resolve(
    config: Mapping[str, Any], way: str | None, window_length: int | None, max_source_length: int | None, usual: int
) -> Reading:
    """What is not given is as the model was saved. `usual` is the source's length where neither says."""
    saved = task_settings(config)
    way = way or saved.get("long_documents", "truncate")
    if way not in LONG_DOCUMENTS:
        raise UsageError(f"`long_documents` must be one of {', '.join(LONG_DOCUMENTS)}, not {way!r}.")
    if window_length is not None and not (isinstance(window_length, int) and window_length >= SHORTEST_WINDOW):
        raise UsageError(f"`window_length` must be {SHORTEST_WINDOW} tokens or more, not {window_length!r}.")
    own_window = saved["window_length"] if saved.get("long_documents") == "windows" else None
    if way == "truncate":
        if window_length:
            logger.warning("`window_length` changes nothing unless `long_documents` is windows or parts.")
        return Reading(way, max_source_length or own_window or usual)
    if way == "parts":
        return Reading(way, window_length or max_source_length or own_window or usual)
    positions = inputs.positions(config, "encoder")
    window = window_length or own_window or min(WINDOW_LENGTH, positions or WINDOW_LENGTH)
    whole = max_source_length or (own_window and saved.get("max_source_length")) or DOCUMENT_LENGTH
    return Reading(way, whole, inputs.clamped("window_length", window, positions))
