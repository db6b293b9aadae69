from .folder import MODEL_NAME, claim_folder, link_newest, new_folder, unfinished_folder, write_json
from .metrics import SCORE_NAMES, confusion, describe_scores, labelled, reliability, score_predictions
from .run import complete_run, fingerprint, resume_trainer, start_trainer

__all__ = [
    "MODEL_NAME",
    "SCORE_NAMES",
    "claim_folder",
    "complete_run",
    "confusion",
    "describe_scores",
    "fingerprint",
    "labelled",
    "link_newest",
    "new_folder",
    "reliability",
    "resume_trainer",
    "score_predictions",
    "start_trainer",
    "unfinished_folder",
    "write_json",
]
