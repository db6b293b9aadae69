from .folder import MODEL_NAME, fresh_folder, link_newest, unfinished_folder, write_json
from .identity import code_digest, fingerprint, library_versions
from .model_card import describe_features
from .recalibration import recalibrate
from .results import HeldOutScores, predict_with
from .run import Run
from .start import Initial, Start, fine_tuning_start, resumed_start

__all__ = [
    "MODEL_NAME",
    "HeldOutScores",
    "Initial",
    "Run",
    "Start",
    "code_digest",
    "describe_features",
    "fine_tuning_start",
    "fingerprint",
    "fresh_folder",
    "library_versions",
    "link_newest",
    "predict_with",
    "recalibrate",
    "resumed_start",
    "unfinished_folder",
    "write_json",
]
