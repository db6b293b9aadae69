from .cross_validation import explain_out_of_fold
from .parallel import Job, JobResult, run_jobs
from .plan import Division, Plan, open_plan, plan_splits
from .protocol import evaluate_dataset
from .report import FoldsReport, SplitsReport
from .variants import default_variants, parse_variant, parse_variants

__all__ = [
    "Division",
    "FoldsReport",
    "Job",
    "JobResult",
    "Plan",
    "SplitsReport",
    "default_variants",
    "evaluate_dataset",
    "explain_out_of_fold",
    "open_plan",
    "parse_variant",
    "parse_variants",
    "plan_splits",
    "run_jobs",
]
