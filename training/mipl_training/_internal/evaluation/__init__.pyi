from .protocol import evaluate_dataset
from .report import summary_table, write_report
from .side_by_side import Job, Outcome, run_jobs
from .summary import summarise
from .variants import parse_variant

__all__ = [
    "Job",
    "Outcome",
    "evaluate_dataset",
    "parse_variant",
    "run_jobs",
    "summarise",
    "summary_table",
    "write_report",
]
