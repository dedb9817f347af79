"""Reading a document that is longer than the model's window: in overlapping windows, or in parts."""

from dataclasses import dataclass

from seqport.data.tokenized import LONG_DOCUMENTS
from seqport.flags import flag


@dataclass(kw_only=True)
class LongDocumentArguments:
    long_documents: str | None = flag(
        None,
        "How to read a long text. Default: as tuned, or auto, which cuts a row and reads a whole file in parts.",
        choices=LONG_DOCUMENTS,
    )
    window_length: int | None = flag(None, "The tokens of a window or a part. Default: 512; for parts, the source's.")
