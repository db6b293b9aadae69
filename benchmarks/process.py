"""`mipl-infer` as a whole process, from start to a written CSV file, as the number of bags grows."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import workloads
from benchmarks.timing import markdown, time_contenders
from mipl_runtime import Classifier

# In a process of its own, so that the peak is this call's. Writing 5 to clear_refs resets the peak.
_WORKING_MEMORY = """
import re, sys
from pathlib import Path
from mipl_runtime import Classifier, read_bags
def resident(name): return 1024 * int(re.search(name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
bags, classifier = read_bags(sys.argv[1]), Classifier.load(sys.argv[2], device=sys.argv[3])
Path("/proc/self/clear_refs").write_text("5")
before = resident("VmRSS")
result = classifier.predict(bags.instances, bags.offsets)
print(max(0, resident("VmHWM") - before - result.probabilities.nbytes - result.labels.nbytes))
"""


def _measure(count: int, device: str, folder: Path) -> dict[str, Any]:
    model, data, results = (
        workloads.model_path("six-feature", "fp32", folder),
        folder / "bags.npz",
        folder / "results.csv",
    )
    bags = workloads.make_bags(workloads.SHAPES["six-feature"], count)
    bags.save(data)
    command: list[str | Path] = [
        shutil.which("mipl-infer") or "mipl-infer",
        data,
        "--model",
        model,
        "--device",
        device,
        "-o",
        results,
    ]
    process = partial(subprocess.run, command, check=True, capture_output=True)
    predict = partial(Classifier.load(model, device=device).predict, bags.instances, bags.offsets)
    process()
    if [line.split(",")[1] for line in results.read_text().splitlines()[1:]] != predict().labels.astype(
        str
    ).tolist():
        raise AssertionError("mipl-infer and Classifier.predict disagree")
    return {
        "device": device,
        "bags": count,
        "timings": time_contenders({"process": process, "predict": predict}, seconds=1, rounds=3),
        "working_bytes": int(
            subprocess.check_output([sys.executable, "-c", _WORKING_MEMORY, data, model, device])
        ),
    }


def run(device: str) -> list[dict[str, Any]]:
    with TemporaryDirectory() as folder:
        return [_measure(count, device, Path(folder)) for count in (7_000, 70_000, 700_000)]


def format_table(rows: list[dict[str, Any]]) -> str:
    lines = [["Bags", "Seconds", "MiB"]]
    for row in rows:
        seconds = row["timings"]["process"]["median_us"] / 1e6
        lines.append([f"{row['bags']:,}", f"{seconds:.2f}", f"{row['working_bytes'] / 2**20:.1f}"])
    return markdown(lines)
