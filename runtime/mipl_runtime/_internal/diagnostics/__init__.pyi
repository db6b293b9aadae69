from .centre import BagMeans, Centre
from .fingerprints import (
    TrainingFingerprints,
    describe_unscored,
    find_copies,
    fingerprint_bags,
    with_their_groups,
)
from .leaks import check_label_codes, check_table_features
from .outliers import feature_limits
from .provenance import Provenance, with_aliases
from .shift import CohortShift, NovelTile, measure_shift
from .training_bags import diagnose_training_bags

__all__ = [
    "BagMeans",
    "Centre",
    "CohortShift",
    "NovelTile",
    "Provenance",
    "TrainingFingerprints",
    "check_label_codes",
    "check_table_features",
    "describe_unscored",
    "diagnose_training_bags",
    "feature_limits",
    "find_copies",
    "fingerprint_bags",
    "measure_shift",
    "with_aliases",
    "with_their_groups",
]
