import json
import re
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import torch

from mipl_runtime._internal.scores import SCORE_NAMES
from mipl_training._internal.datasets import Dataset
from mipl_training._internal.evaluation import Division, Job, parse_variant, plan_splits, protocol, summary
from mipl_training._internal.evaluation.parallel import interleave
from mipl_training._internal.fitting import Route
from mipl_training._internal.methods import resolve_settings
from tests.support import CPU, accuracy, make_bags, train

BAGS = make_bags(80)
ROUTE = Route("cpu", "the CPU")
ALL = Division(np.arange(80), np.arange(80))


def test_the_t_test_is_paired():
    first, second = [0.8, 0.7, 0.9, 0.6], [0.78, 0.69, 0.87, 0.6]
    assert summary.paired_p_value(first, second) == pytest.approx(scipy.stats.ttest_rel(first, second).pvalue)
    assert (summary.paired_p_value(first, first), summary.paired_p_value([0.5], [0.6])) == (1, None)
    assert summary.paired_p_value([0.5, 0.6], [0.51, 0.61]) is None
    gaps = np.subtract(first, second)
    corrected = gaps.mean() / np.sqrt((1 / 4 + 3 / 7) * gaps.var(ddof=1))
    assert summary.paired_p_value(first, second, 3 / 7) == pytest.approx(2 * scipy.stats.t.sf(corrected, 3))


def test_eval_reports_what_single_runs_give_and_resumes(command, monkeypatch, one_thread):
    classes = np.array(["<script>", "$a^$", "c", "d"])
    replace(BAGS, classes=classes).save("set_r1.npz")
    replace(BAGS, classes=classes, candidates=BAGS.candidates | np.roll(BAGS.candidates, 1, axis=1)).save(
        "set_r2.npz"
    )
    methods = ["promipl", "promipl:entropy-weight=0", "proden-mean"]
    arguments = [
        "set_r1.npz",
        "set_r2.npz",
        "--epochs",
        3,
        "--device",
        "cpu",
        *(f"--method={name}" for name in methods),
    ]
    first = command("mipl-eval", *arguments, "--splits", 2)
    content = json.loads(Path("results/results.json").read_text())["data_sets"][0]
    alone = [
        accuracy(train(training, epochs=3), test) for training, test in map(Dataset("", BAGS).split, (1, 2))
    ]
    assert [record["accuracy"] for record in content["methods"][0]["splits"]] == alone
    assert f"{np.mean(alone):.4f} ± {np.std(alone):.4f}" in first.out
    assert [method["splits"][0]["settings"]["entropy_weight"] for method in content["methods"][:2]] == [1, 0]
    assert content["methods"][0]["splits"][0]["trace"]["accuracy"][-1] == alone[0]

    page = Path("results/report.html").read_text()
    assert {
        "Accuracy against false labels",
        "Label densities",
        "Test accuracy by epoch",
        "Accuracy of each variant",
    } <= set(re.findall('alt="(.*?)"', page))
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert ("<script>" in page, "Published" in page, "not the official files" in page) == (False, False, True)

    trained, run_jobs = [], protocol.run_jobs
    monkeypatch.setattr(
        protocol, "run_jobs", lambda jobs, device, **_: trained.extend(jobs) or run_jobs(jobs, device)
    )
    min(Path("results/splits").iterdir()).unlink()
    monkeypatch.setattr("mipl_training._internal.evaluation.splits_page.splits_parts", lambda _: ())
    assert command("mipl-eval", *arguments, "--splits", 2).code == 0
    assert len(trained) == 1
    monkeypatch.setattr(protocol, "code_digest", lambda: "other code")
    assert command("mipl-eval", *arguments, "--splits", 2).code == 0
    assert len(trained) == 13


def test_a_run_that_fails_is_named_and_costs_no_other_its_result(command, one_thread):
    for folder in ("a", "b"):
        Path(folder).mkdir()
        BAGS.save(f"{folder}/bags.npz")
    methods = ["--method=cdl:learning-rate=1e12", "--method=proden-mean", "--method=cdl"]
    finished = command("mipl-eval", "a/bags.npz", "b/bags.npz", *methods, "--epochs", 5, "--splits", 2)
    assert finished.code == 2
    assert "4 failed runs; the first was a/bags.npz, split 1, --method cdl:learning-rate=1e12" in finished.err
    content, page = (
        json.loads(Path("results/results.json").read_text()),
        Path("results/report.html").read_text(),
    )
    for result in content["data_sets"]:
        assert [method["name"] for method in result["methods"]] == ["proden-mean", "cdl"]
    assert len(content["failures"]) == page.count("cdl diverged in epoch") == 4
    assert re.findall("<h2>(.*?)</h2>", page)[:2] == ["a/bags", "b/bags"]
    assert 'alt="Accuracy against false labels"' not in page


def test_jobs_on_one_device_outlive_a_neighbour_that_fails():
    settings = [resolve_settings(BAGS, method="cdl", epochs=5, learning_rate=rate) for rate in (1e12, 0.01)]
    failure, outcome = interleave(list(enumerate(Job(BAGS, ALL, each) for each in settings)), CPU)
    assert "diverged" in failure.cause
    (alone,) = interleave([(1, Job(BAGS, ALL, settings[1]))], CPU)
    np.testing.assert_array_equal(outcome.probabilities, alone.probabilities)


def test_ten_splits_take_the_memory_of_one(tmp_path, one_thread):
    dataset = Dataset("set", make_bags(20, width=256, sizes=(400, 400)))
    variants, peaks = [parse_variant("proden-mean:epochs=1")], []
    for attempt, count in enumerate((1, 1, 10)):  # the first is for the imports
        if attempt:
            tracemalloc.start()
        protocol.evaluate_dataset(
            plan_splits(dataset, count, benchmark=False), variants, ROUTE, tmp_path / str(attempt)
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert dataset.bags.instances.nbytes < peaks[2] < 1.3 * peaks[1]


@pytest.mark.slow
def test_worker_processes_give_the_results_of_one_process(tmp_path, one_thread):
    large = make_bags(40, width=64, sizes=(150, 150))  # so that the workers map them from a file
    plan, variants = (
        plan_splits(Dataset("set", large), 2, benchmark=False),
        [parse_variant("promipl:epochs=2")],
    )
    results = [protocol.evaluate_dataset(plan, variants, ROUTE, tmp_path / "alone")[0]]
    torch.set_num_threads(2)
    results.append(protocol.evaluate_dataset(plan, variants, ROUTE, tmp_path / "workers")[0])
    alone, workers = (
        [run.record()["candidate_likelihood"] for run in runs["promipl:epochs=2"]] for runs in results
    )
    assert alone == workers


@pytest.mark.parametrize("official", [True, False])
def test_published_figures_stand_beside_official_files_only(official):
    variants = [parse_variant(name) for name in ("promipl-paper", "promipl-paper:entropy-weight=0", "miplgp")]
    records = {variant.name: [dict.fromkeys((*SCORE_NAMES, "seconds"), 0.5)] for variant in variants}
    result = summary.summarise(
        plan_splits(Dataset("crc-sift", BAGS, official=official), 1, benchmark=True), variants, records
    )
    assert [method.published for method in result.methods] == [
        summary.Spread(0.562, 0.011) if official else None,
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("promipl:epoch=3", "not a setting"),
        ("promipl:method=elimipl", "not a setting"),
        ("promipl:heads=two", "--heads must be one of"),
        ("cdl:layers=2", "cdl has no --layers"),
        ("promipl:preset=sival", "promipl has no --preset"),
        ("promipl:encoder=text", "--encoder must be one of"),
    ],
)
def test_a_mistake_stops_eval_before_it_trains(command, method, cause):
    BAGS.save("set.npz")
    assert cause in command("mipl-eval", "set.npz", "--method", "promipl", "--method", method).refusal()
    assert not Path("results").exists()
