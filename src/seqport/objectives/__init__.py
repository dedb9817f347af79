"""What a training step minimises."""

from seqport.objectives.whole_summaries import token_log_probs
from seqport.training.objective import Loss, Objective, Setup

__all__ = ["Loss", "Objective", "Setup", "token_log_probs"]
