"""From people's files to token ids, with an account of what happened on the way."""

from seqport.data.examples import Example
from seqport.data.inspection import DataReport, inspect_data
from seqport.data.reading import read_examples
from seqport.data.splits import DataArguments, load_splits
from seqport.data.token_cache import TokenCache
from seqport.data.tokenized import TokenizedDataset

__all__ = [
    "DataArguments",
    "DataReport",
    "Example",
    "TokenCache",
    "TokenizedDataset",
    "inspect_data",
    "load_splits",
    "read_examples",
]
