"""What a summarization script needs around the trainer: flags, data, scores and output files."""

from seqport.summarization.job import Job
from seqport.summarization.launch import launch

__all__ = ["Job", "launch"]
