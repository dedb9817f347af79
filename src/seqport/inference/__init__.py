"""Opening a model, and summarizing with it. No trainer is needed."""

from seqport.inference.loading import AutoModelForCausalLM, AutoModelForSeq2SeqLM, SavedModel
from seqport.inference.pipelines import pipeline
from seqport.inference.summarizer import Summarizer

__all__ = ["AutoModelForCausalLM", "AutoModelForSeq2SeqLM", "SavedModel", "Summarizer", "pipeline"]
