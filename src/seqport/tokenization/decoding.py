"""Generated ids to the text that is scored and saved."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from seqport.tokenization.chinese import remove_stray_spaces

_PEGASUS_LINE_BREAK = "<n>"


def decode_summaries(tokenizer: Any, rows: Iterable[Sequence[int]]) -> list[str]:
    """Clean text for each row of ids, with any transformers tokenizer.

    Ids that are not tokens are skipped: -100 pads labels and predictions, and a model may have more
    embedding rows than its tokenizer has tokens.
    """
    size = len(tokenizer)
    marks_line_breaks = tokenizer.convert_tokens_to_ids(_PEGASUS_LINE_BREAK) not in (
        None,
        tokenizer.unk_token_id,
    )
    summaries = []
    for row in rows:
        text = tokenizer.decode([int(i) for i in row if 0 <= i < size], skip_special_tokens=True)
        if marks_line_breaks:
            text = re.sub(f" *{_PEGASUS_LINE_BREAK} *", "\n", text)
        summaries.append(remove_stray_spaces(text).strip())
    return summaries
