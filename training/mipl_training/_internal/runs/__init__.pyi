from .folder import MODEL_NAME, fresh_folder, link_newest, unfinished_folder, write_json
from .identity import fingerprint
from .lock import holding
from .metrics import SCORE_NAMES, confusion, describe_scores, labelled, reliability, score_predictions
from .run import Run
from .start import Initial, Start, fine_tuning_start, resumed_start

__all__ = [
    "MODEL_NAME",
    "SCORE_NAMES",
    "Initial",
    "Run",
    "Start",
    "confusion",
    "describe_scores",
    "fine_tuning_start",
    "fingerprint",
    "fresh_folder",
    "holding",
    "labelled",
    "link_newest",
    "reliability",
    "resumed_start",
    "score_predictions",
    "unfinished_folder",
    "write_json",
]
