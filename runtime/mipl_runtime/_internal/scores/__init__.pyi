from .cohort import CohortScores, Estimate, estimate_accuracy, score_cohort
from .measures import (
    SCORE_NAMES,
    Scores,
    confusion_lists,
    describe_scores,
    labelled,
    reliability,
    score_predictions,
)
from .page import Section, write_cohort_page, write_page
from .wording import UNKNOWN_SEPARATION, cohort_text, differences, kept_apart

__all__ = [
    "SCORE_NAMES",
    "UNKNOWN_SEPARATION",
    "CohortScores",
    "Estimate",
    "Scores",
    "Section",
    "cohort_text",
    "confusion_lists",
    "describe_scores",
    "differences",
    "estimate_accuracy",
    "kept_apart",
    "labelled",
    "reliability",
    "score_cohort",
    "score_predictions",
    "write_cohort_page",
    "write_page",
]
