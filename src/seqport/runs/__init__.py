"""A run's output folder: who may use it, its checkpoints, and whether the run in it is finished."""

from seqport.runs.folder import RunFolder

__all__ = ["RunFolder"]
