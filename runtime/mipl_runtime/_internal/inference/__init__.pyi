from .cluster import Opening, answer_on_cluster
from .job import Job
from .pieces import open_inputs

__all__ = ["Job", "Opening", "answer_on_cluster", "open_inputs"]
