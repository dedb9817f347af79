"""What a run's output folder says, put so that a person can read it."""

from seqport.reports.comparison import compare_runs
from seqport.reports.page import write_comparison, write_report

__all__ = ["compare_runs", "write_comparison", "write_report"]
