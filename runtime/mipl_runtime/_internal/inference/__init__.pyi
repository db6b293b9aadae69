from .classifying_on_ray import WorkerModels, classify_on_cluster
from .ensemble import Ensemble
from .extracting import Extractor, extract_here, extract_slides, list_slides
from .job import InferenceJob, JobOutput
from .pieces import Inputs, open_inputs, pixels_taken
from .slide_inputs import slides_as_features

__all__ = [
    "Ensemble",
    "Extractor",
    "InferenceJob",
    "Inputs",
    "JobOutput",
    "WorkerModels",
    "classify_on_cluster",
    "extract_here",
    "extract_slides",
    "list_slides",
    "open_inputs",
    "pixels_taken",
    "slides_as_features",
]
