"""Fine-tune and evaluate summarization models on PyTorch, MindSpore or Paddle."""

# ruff: noqa: F401 (The imports below are for type checkers and editors.)

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqport.adapters import add_adapter, train_only
    from seqport.api.arguments import Seq2SeqTrainingArguments
    from seqport.api.faithfulness import Faithfulness
    from seqport.api.loading import AutoModelForCausalLM, AutoModelForSeq2SeqLM
    from seqport.api.pipelines import pipeline
    from seqport.api.summarizer import Summarizer
    from seqport.api.trainer import Seq2SeqTrainer
    from seqport.backends import get_backend, set_seed
    from seqport.collators import DataCollatorForSeq2Seq
    from seqport.errors import UsageError
    from seqport.generation import GenerationConfig
    from seqport.metrics import Rouge
    from seqport.tokenization import AutoTokenizer
    from seqport.training.callbacks import EarlyStoppingCallback, TrainerCallback
    from seqport.training.evaluation import EvalPrediction
    from seqport.training.objective import Objective
    from seqport.version import __version__
    from seqport.vocabulary import extend_vocabulary

_HOMES = {
    "AutoModelForCausalLM": "seqport.api.loading",
    "AutoModelForSeq2SeqLM": "seqport.api.loading",
    "AutoTokenizer": "seqport.tokenization",
    "DataCollatorForSeq2Seq": "seqport.collators",
    "EarlyStoppingCallback": "seqport.training.callbacks",
    "EvalPrediction": "seqport.training.evaluation",
    "Faithfulness": "seqport.api.faithfulness",
    "GenerationConfig": "seqport.generation",
    "Objective": "seqport.training.objective",
    "Rouge": "seqport.metrics",
    "Seq2SeqTrainer": "seqport.api.trainer",
    "Seq2SeqTrainingArguments": "seqport.api.arguments",
    "Summarizer": "seqport.api.summarizer",
    "TrainerCallback": "seqport.training.callbacks",
    "UsageError": "seqport.errors",
    "__version__": "seqport.version",
    "add_adapter": "seqport.adapters",
    "extend_vocabulary": "seqport.vocabulary",
    "get_backend": "seqport.backends",
    "pipeline": "seqport.api.pipelines",
    "set_seed": "seqport.backends",
    "train_only": "seqport.adapters",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """A public name is imported when it is first used, so that summarizing loads no trainer and no add-on."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
