from .destination import Destination, Explained, describe_explained, join_explained, open_destination
from .explainer import Explainer, explain_bags
from .own_files import INSTANCES
from .slide_folder import SlideFolder

__all__ = [
    "INSTANCES",
    "Destination",
    "Explained",
    "Explainer",
    "SlideFolder",
    "describe_explained",
    "explain_bags",
    "join_explained",
    "open_destination",
]
