from .destination import INSTANCES, OMISSIONS, Destination, Explained, join_explained, open_destination
from .explainer import Explainer

__all__ = [
    "INSTANCES",
    "OMISSIONS",
    "Destination",
    "Explained",
    "Explainer",
    "join_explained",
    "open_destination",
]
