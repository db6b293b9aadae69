from .cluster import Opening, answer_on_cluster
from .ensemble import Ensemble
from .job import Done, Job
from .pieces import Inputs, open_inputs
from .unfamiliar import warn_of_unfamiliar

__all__ = [
    "Done",
    "Ensemble",
    "Inputs",
    "Job",
    "Opening",
    "answer_on_cluster",
    "open_inputs",
    "warn_of_unfamiliar",
]
