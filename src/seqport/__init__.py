"""Fine-tune and evaluate summarization models on PyTorch, MindSpore or Paddle."""

from typing import TYPE_CHECKING, Any

from seqport.adapters import add_adapter, train_only
from seqport.backends import get_backend, set_seed
from seqport.collators import DataCollatorForSeq2Seq
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.inference import AutoModelForCausalLM, AutoModelForSeq2SeqLM, Summarizer, pipeline
from seqport.metrics import Rouge
from seqport.models.vocabulary import extend_vocabulary
from seqport.objectives import Objective
from seqport.tokenization import AutoTokenizer
from seqport.training.arguments import Seq2SeqTrainingArguments
from seqport.training.callbacks import EarlyStoppingCallback, TrainerCallback
from seqport.training.evaluation import EvalPrediction
from seqport.training.trainer import Seq2SeqTrainer
from seqport.version import __version__

if TYPE_CHECKING:
    from seqport.faithfulness import Faithfulness

__all__ = [
    "AutoModelForCausalLM",
    "AutoModelForSeq2SeqLM",
    "AutoTokenizer",
    "DataCollatorForSeq2Seq",
    "EarlyStoppingCallback",
    "EvalPrediction",
    "Faithfulness",
    "GenerationConfig",
    "Objective",
    "Rouge",
    "Seq2SeqTrainer",
    "Seq2SeqTrainingArguments",
    "Summarizer",
    "TrainerCallback",
    "UsageError",
    "__version__",
    "add_adapter",
    "extend_vocabulary",
    "get_backend",
    "pipeline",
    "set_seed",
    "train_only",
]


def __getattr__(name: str) -> Any:
    if name != "Faithfulness":
        raise AttributeError(f"module 'seqport' has no attribute {name!r}")
    from seqport.faithfulness import Faithfulness

    return Faithfulness
