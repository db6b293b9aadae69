from .cohort import CohortScores, score_cohort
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
    "Scores",
    "Section",
    "cohort_text",
    "confusion_lists",
    "describe_scores",
    "differences",
    "kept_apart",
    "labelled",
    "reliability",
    "score_cohort",
    "score_predictions",
    "write_cohort_page",
    "write_page",
]
