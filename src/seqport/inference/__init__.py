"""From a model that is loaded to its summaries: how it reads and writes, and the one function that predicts."""

from seqport.inference.predicting import predict
from seqport.inference.task import Task
from seqport.inference.writer import Writer

__all__ = ["Task", "Writer", "predict"]
