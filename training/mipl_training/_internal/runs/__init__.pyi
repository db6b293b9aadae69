from .folder import MODEL_NAME, fresh_folder, link_newest, unfinished_folder, write_json
from .identity import fingerprint
from .lock import holding
from .run import Run
from .start import Initial, Start, fine_tuning_start, resumed_start

__all__ = [
    "MODEL_NAME",
    "Initial",
    "Run",
    "Start",
    "fine_tuning_start",
    "fingerprint",
    "fresh_folder",
    "holding",
    "link_newest",
    "resumed_start",
    "unfinished_folder",
    "write_json",
]
