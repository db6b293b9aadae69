"""The cohorts and the readers' set of docs/results.md, whose data is not part of the project."""

import subprocess
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from mipl_runtime import Bags, read_bags

DATA = Path(__file__).parents[2] / "shared" / "data"


def make_cohort(name: str, seed: int) -> tuple[Bags, Bags]:
    """The training slides and the test slides of cohort A or B."""
    with TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, DATA / "cohort" / "make_cohort.py", name, str(seed), folder], check=True
        )
        return read_bags(Path(folder, "train.npz")), read_bags(Path(folder, "test.npz"))


def read_crowd() -> tuple[Bags, Bags]:
    """The training bags and the test bags of CIFAR-10N, each with its three readings."""
    folder = DATA / "readers"
    sheet = folder / "cifar10n-readings.csv"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*ids that match no bag")  # which are the other side's
        train, test = (read_bags(folder / f"cifar10n-{side}.npz", labels=sheet) for side in ("train", "test"))
    return train, test
