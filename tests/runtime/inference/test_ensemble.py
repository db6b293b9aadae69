"""Several `--model`s, and the scores of an external cohort."""

import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from mipl_export._internal.export import convert
from mipl_runtime import InputError
from mipl_runtime._internal.base import file_sha256
from mipl_runtime._internal.inference import WorkerModels
from tests.support import CLASSES, make_bags

BAGS = replace(make_bags(40, seed=7), groups=np.repeat([f"P{patient}" for patient in range(10)], 4))


def test_models_are_averaged_class_by_class_whatever_their_order(exported, command):
    (first, path), (second, _) = exported("six-feature"), exported("class-wise")
    turned = [1, 2, 3, 0]
    second = replace(second, classes=tuple(CLASSES[place] for place in turned))
    Path("second.onnx").write_bytes(convert(second).to_bytes())
    BAGS.save("bags.npz")
    finished = command("mipl-infer", "bags.npz", "--model", path, "--model", "second.onnx", "--explain")
    rows = pandas.read_csv(io.StringIO(finished.out))
    one = first.predict(BAGS.instances, BAGS.offsets, candidates=BAGS.candidates, attention=True)
    two = second.predict(BAGS.instances, BAGS.offsets, candidates=BAGS.candidates[:, turned], attention=True)
    instances = pandas.read_csv("heat-maps/instances.csv")
    for table, prefix, name in (
        (rows, "p", "probabilities"),
        (rows, "q", "posterior"),
        (instances, "attention", "attention"),
    ):
        mean = (getattr(one, name) + getattr(two, name)[:, np.argsort(turned)]) / 2
        assert_allclose(table[[f"{prefix}_{label}" for label in CLASSES]], mean, atol=1e-5)
    assert rows.label.tolist() == rows.filter(like="p_").iloc[:, :4].idxmax(axis=1).str[2:].tolist()
    assert "averaging 2 models" in finished.err


def test_models_that_cannot_be_averaged_are_refused(exported, command):
    checkpoint, path = exported()
    Path("other.onnx").write_bytes(convert(replace(checkpoint, classes=(*CLASSES[:3], "fat"))).to_bytes())
    BAGS.save("bags.npz")
    both = ["bags.npz", "--model", path, "--model"]
    assert "only one of them has the class 'débris'" in command("mipl-infer", *both, "other.onnx").refusal()
    for name in ("one.onnx", "copy.onnx"):
        Path(name).write_bytes(convert(checkpoint, sha256="ab").to_bytes())
    assert "the same model" in command("mipl-infer", *both, "one.onnx", "--model", "copy.onnx").refusal()
    assert "--coverage takes one --model" in command("mipl-infer", *both, path, "--coverage", 0.9).refusal()


def test_an_external_cohort_gets_the_scores_and_a_page(exported, command):
    labels = np.where(np.arange(40) % 5, BAGS.labels, np.roll(BAGS.labels, 1))
    replace(BAGS, labels=labels).save("bags.npz")
    finished = command("mipl-infer", "bags.npz", "--model", exported()[1], "--report", "cohort.html")
    probabilities = pandas.read_csv(io.StringIO(finished.out))[[f"p_{name}" for name in CLASSES]].to_numpy()
    balanced = metrics.balanced_accuracy_score(labels, probabilities.argmax(axis=1))
    auroc = metrics.roc_auc_score(labels == 1, probabilities[:, 1])
    page = Path("cohort.html").read_text()
    for text in (finished.err, re.sub("<.*?>", " ", page)):
        assert re.search(rf"balanced accuracy +{balanced:.3f} \(0\.\d+ to ", text)
        assert re.search(rf"tumour +{(labels == 1).sum()} +{auroc:.3f} \(", text)
        assert ("10 whole groups" in text, "does not record its training bags" in text) == (True, True)
    assert 'alt="ROC curves"' in page


def test_a_worker_with_another_release_is_refused(exported):
    path = exported()[1]
    models = WorkerModels(Path.cwd(), [path], [file_sha256(path)], "auto", "cpu", None)
    assert models.open().first.classes == CLASSES
    with pytest.raises(InputError, match=r"and the driver 0\.0\.1: install the same"):
        replace(models, release="0.0.1").open()
