"""Fine-tune and evaluate summarization models on PyTorch, MindSpore or Paddle."""

from seqport.version import __version__

__all__ = ["__version__"]
