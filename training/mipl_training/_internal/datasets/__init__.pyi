from .candidates import Simulation, simulate_candidates
from .dataset import Dataset, Parts, data_folder
from .dividing import Sides, divide, in_grade_order, open_for_training, screened_bags
from .example import write_example
from .folders import annotate_images, image_bags
from .inspection import describe_bags, diagnose
from .kather import KATHER_SETS, kather_status
from .official import OFFICIAL_SETS, official_status
from .opening import open_dataset
from .recipe import Recipe, benchmark_bags
from .splitting import describe_sides, describe_units, draw_split, split_units
from .tables import read_instances

__all__ = [
    "KATHER_SETS",
    "OFFICIAL_SETS",
    "Dataset",
    "Parts",
    "Recipe",
    "Sides",
    "Simulation",
    "annotate_images",
    "benchmark_bags",
    "data_folder",
    "describe_bags",
    "describe_sides",
    "describe_units",
    "diagnose",
    "divide",
    "draw_split",
    "image_bags",
    "in_grade_order",
    "kather_status",
    "official_status",
    "open_dataset",
    "open_for_training",
    "read_instances",
    "screened_bags",
    "simulate_candidates",
    "split_units",
    "write_example",
]
